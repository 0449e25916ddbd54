// churn COUNT: makes functions of one shape and drops them. Each looks for a file named after it.
const { existsSync } = require("node:fs");

for (let i = 0; i < Number(process.argv[2]); i++) {
  const name = `made${1000 + i}`;
  const body = `return function ${name}(path) { return look(path) ? 1 : 0; }`;
  const made = new Function("look", body)(existsSync);
  for (let call = 0; call < 300; call++) made(`/${name}`);
  gc();
}
