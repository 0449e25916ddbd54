// churn: for each byte of input, drops a function and makes another of the same shape. Each looks
// 300 times for a file named after it.
const { existsSync, readSync } = require("node:fs");

for (let i = 0; readSync(0, Buffer.alloc(1)) > 0; i++) {
  gc();
  const name = `made${1000 + i}`;
  const body = `return function ${name}(path) { return look(path) ? 1 : 0; }`;
  const made = new Function("look", body)(existsSync);
  for (let call = 0; call < 300; call++) made(`/${name}`);
}
