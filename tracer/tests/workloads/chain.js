// chain SECONDS THREADS [SPINS]: each thread spends three quarters of its time under hot, and a
// quarter under cold. Between the two, it looks for a file. At the end it prints its rounds.
const { existsSync, writeSync } = require("node:fs");
const { Worker, isMainThread } = require("node:worker_threads");
const argv = process.argv.slice(2);
const spins = Number(argv[2] ?? 100_000);
let sink = 1;

/** @param {number} count @returns {number} */
function spin(count) {
  let x = sink;
  for (let i = 0; i < count; i++) x = (Math.imul(x, 1103515245) + (x >>> 9) + i) | 0;
  return x;
}

/** @returns {number} */
function hot() {
  return spin(3 * spins) ^ 1;
}

/** @returns {number} */
function cold() {
  return spin(spins) ^ 2;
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
  let rounds = 0;
  for (; Date.now() < end; rounds++) outer();
  writeSync(1, `${rounds}\n`);
}

if (isMainThread) {
  for (let i = 1; i < Number(argv[1]); i++) new Worker(__filename, { argv });
  writeSync(1, "ready\n");
}
main(Date.now() + 1000 * Number(argv[0]));
