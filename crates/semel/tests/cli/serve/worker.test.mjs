// The life of bunqueue's stock Worker, on the broker at $PORT. Run by `bun test` against both brokers, from peers.rs.
import { afterEach, expect, test } from "bun:test";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { Queue, Worker } from "bunqueue/client";

const options = { embedded: false, connection: { host: "127.0.0.1", port: Number(process.env.PORT), token: "secret" } };
/** A lease that runs out at once, and nothing to renew it. */
const UNRENEWED = { lockDuration: 50, heartbeatInterval: 0 };
/** More than the attempts and the stalls that a job is allowed. */
const DEPLOYMENTS = 4;

/** @type {{close(force?: boolean): unknown}[]} */
const opened = [];

/** @param {string} name */
function queue(name) {
  const made = new Queue(name, options);
  opened.push(made);
  return made;
}

/**
 * A worker whose handlers each run until the test finishes them.
 * @param {string} name
 * @param {object} [more]
 */
function worker(name, more) {
  /** @type {{id: string, finish(result?: unknown): void}[]} */
  const runs = [];
  const made = new Worker(name, ({ id }) => new Promise((finish) => runs.push({ id, finish })), { ...options, ...more });
  opened.push(made);
  return { runs, close: (force = false) => made.close(force) };
}

/** @param {() => unknown} holds */
async function until(holds) {
  while (!(await holds())) await sleep(20);
}

/** @type {(jobs: Queue, id: string, state: string) => Promise<void>} */
const reaches = (jobs, id, state) => until(async () => (await jobs.getJobState(id)) === state);

afterEach(async () => {
  for (const resource of opened.splice(0).reverse()) await resource.close(true);
});

test("a worker is listed from its start until it closes, and takes a job that was waiting", async () => {
  const jobs = queue("start");
  const { id } = await jobs.add("n", {});
  const { runs, close } = worker("start");
  await until(async () => runs.length === 1 && (await jobs.getWorkersCount()) === 1);
  runs[0].finish("done");
  await close();
  expect(await jobs.getJob(id)).toMatchObject({ returnvalue: "done" });
  expect(await jobs.getWorkersCount()).toBe(0);
});

test("a job that outlasts its lease completes by its first run", async () => {
  const jobs = queue("slow");
  const { id } = await jobs.add("n", {});
  const { runs } = worker("slow", UNRENEWED);
  await until(() => runs.length === 1);
  await reaches(jobs, id, "waiting");
  runs[0].finish("late");
  await until(async () => runs.length > 1 || (await jobs.getJobState(id)) === "completed");
  expect(runs).toHaveLength(1);
  expect(await jobs.getJob(id)).toMatchObject({ returnvalue: "late" });
});

test("a graceful close, which stops the heartbeats, completes a job that then outlasts its lease", async () => {
  const jobs = queue("graceful");
  const { id } = await jobs.add("n", {});
  const { runs, close } = worker("graceful", { lockDuration: 1000, heartbeatInterval: 100 });
  await until(() => runs.length === 1);
  const closed = close();
  await reaches(jobs, id, "waiting");
  runs[0].finish("late");
  await closed;
  expect(await jobs.getJobState(id)).toBe("completed");
});

test("graceful closes cost nothing to a job that was pulled and never started", async () => {
  const jobs = queue("buffered");
  const { id } = await jobs.add("n", { tenant: 1 }, { attempts: 1 });
  for (let round = 0; round < DEPLOYMENTS; round++) {
    await jobs.add("ahead", { tenant: 1 }, { priority: 1 });
    const { runs, close } = worker("buffered", { concurrency: 2, limiter: { max: 1, duration: 1, groupKey: "tenant" } });
    await until(() => runs.length === 1);
    await reaches(jobs, id, "active");
    const closed = close();
    runs[0].finish();
    await closed;
    await until(async () => (await jobs.getJobState(id)) !== "active");
    expect([runs.length, await jobs.getJobState(id)]).toEqual([1, "waiting"]);
  }
});

test("forced closes cost a running job nothing, and the next worker completes it", async () => {
  const jobs = queue("forced");
  const { id } = await jobs.add("n", {}, { attempts: 1 });
  for (let round = 0; round < DEPLOYMENTS; round++) {
    const { runs, close } = worker("forced", { heartbeatInterval: 600_000 });
    await until(() => runs.length === 1);
    await close(true);
    await until(async () => (await jobs.getJobState(id)) !== "active");
    expect(await jobs.getJobState(id)).toBe("waiting");
  }
  const { runs } = worker("forced");
  await until(() => runs.length === 1);
  runs[0].finish();
  await reaches(jobs, id, "completed");
});
