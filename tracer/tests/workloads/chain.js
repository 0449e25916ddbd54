// chain SECONDS THREADS: each thread spends three quarters of its time under hot, and a quarter
// under cold. Between the two, it looks for a file.
const { existsSync, writeSync } = require("node:fs");
const { Worker, isMainThread } = require("node:worker_threads");
let sink = 1;

/** @param {number} count @returns {number} */
function spin(count) {
  let x = sink;
  for (let i = 0; i < count; i++) x = (Math.imul(x, 1103515245) + (x >>> 9) + i) | 0;
  return x;
}

/** @returns {number} */
function hot() {
  return spin(300_000) ^ 1;
}

/** @returns {number} */
function cold() {
  return spin(100_000) ^ 2;
}

/** @returns {boolean} */
function look() {
  return existsSync("/no-such-file");
}

function middle() {
  sink = hot();
  look();
  sink = cold();
}

function outer() {
  middle();
}

/** @param {number} end */
function main(end) {
  while (Date.now() < end) outer();
}

const argv = process.argv.slice(2);
if (isMainThread) {
  for (let i = 1; i < Number(argv[1]); i++) new Worker(__filename, { argv });
  writeSync(1, "ready\n");
}
main(Date.now() + 1000 * Number(argv[0]));
