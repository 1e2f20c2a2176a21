// The workloads of queue_load.py, through BullMQ's own API. Prints the result as JSON.
//
//     node bullmq_load.cjs PORT push|push_in_turn|push_batches|lifecycle|latency JOBS
//     node bullmq_load.cjs PORT drain JOBS CONCURRENCY
"use strict";

const { randomBytes } = require("node:crypto");
const { createRequire } = require("node:module");
const { join } = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");

// BullMQ is installed beside the other peers, in the working directory, and not in this repository.
const { Queue, Worker } = createRequire(join(process.cwd(), "index.js"))("bullmq");

const BATCH = 1000;
const connection = { host: "127.0.0.1", port: Number(process.argv[2]) };
const jobs = Number(process.argv[4]);
const payloads = Array.from({ length: 1024 }, () => ({ p: randomBytes(72).toString("base64").slice(0, 95) }));
const batch = payloads.slice(0, BATCH).map((data) => ({ name: "j", data }));
const queue = new Queue("load", { connection });

/**
 * Makes `total` requests, `window` at a time.
 * @param {number} window
 * @param {number} total
 * @param {(index: number) => Promise<unknown>} request
 */
async function pipeline(window, total, request) {
  let next = 0;
  const lane = async () => {
    while (next < total) await request(next++);
  };
  await Promise.all(Array.from({ length: window }, lane));
}

/**
 * Returns the jobs a second of `work`, which must leave every job in `state`.
 * @param {string} state
 * @param {() => Promise<unknown>} work
 */
async function rate(state, work) {
  const start = performance.now();
  await work();
  const seconds = (performance.now() - start) / 1000;
  const found = (await queue.getJobCounts(state))[state];
  if (found !== jobs) throw new Error(`${found} jobs are ${state}, expected ${jobs}`);
  return jobs / seconds;
}

/** @param {number} window */
const pushSingly = (window) => pipeline(window, jobs, (index) => queue.add("j", payloads[index % payloads.length]));
const pushBatches = () => pipeline(2, jobs / BATCH, () => queue.addBulk(batch));

/** @param {number} concurrency */
async function drain(concurrency) {
  let done = 0;
  const worker = new Worker("load", async () => {}, { connection, concurrency });
  await new Promise((resolve) => worker.on("completed", () => ++done === jobs && resolve(undefined)));
}

/** Returns the sorted times, in milliseconds, from a push until a waiting worker has the job. */
async function latency() {
  const warmUp = 100;
  const times = [];
  let received = 0;
  const worker = new Worker("load", async () => void (received = performance.now()), { connection });
  await worker.waitUntilReady();
  for (let index = 0; index < warmUp + jobs; index++) {
    await sleep(3);
    const completed = new Promise((resolve) => worker.once("completed", resolve));
    const start = performance.now();
    await queue.add("j", payloads[index % payloads.length]);
    await completed;
    times.push(received - start);
  }
  return times.slice(warmUp).sort((a, b) => a - b);
}

/** @type {Record<string, () => Promise<number | number[]>>} */
const workloads = {
  push: () => rate("waiting", () => pushSingly(64)),
  push_in_turn: () => rate("waiting", () => pushSingly(1)),
  push_batches: () => rate("waiting", pushBatches),
  lifecycle: () => rate("completed", () => pushBatches().then(() => drain(200))),
  drain: () => pushBatches().then(() => rate("completed", () => drain(Number(process.argv[5])))),
  latency,
};

async function main() {
  await queue.waitUntilReady();
  const result = await workloads[process.argv[3]]();
  process.stdout.write(`${JSON.stringify(result)}\n`, () => process.exit(0));
}

void main();
