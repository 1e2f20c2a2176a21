// bunqueue's TypeScript client on the broker at $PORT. Run by `bun test` against both brokers, from peers.rs.
import { afterEach, expect, test } from "bun:test";
import { once } from "node:events";
import process from "node:process";
import { FlowProducer, Queue, QueueEvents, UnrecoverableError, Worker } from "bunqueue/client";

const options = { embedded: false, connection: { host: "127.0.0.1", port: Number(process.env.PORT), token: "secret" } };
const opened = [];
const keep = (resource) => (opened.push(resource), resource);
const queue = (name) => keep(new Queue(name, options));
const worker = (name, handler, more) => keep(new Worker(name, handler, { ...options, ...more }));

async function events(name) {
  const listener = keep(new QueueEvents(name, options));
  await listener.waitUntilReady();
  return listener;
}

/** Resolves with the first argument of the next `count` events. */
function collect(emitter, event, count) {
  const seen = [];
  return new Promise((resolve) => emitter.on(event, (value) => seen.push(value) === count && resolve(seen)));
}

afterEach(async () => {
  for (const resource of opened.splice(0).reverse()) await resource.close();
});

test("a queue adds, finds, counts and removes jobs", async () => {
  const mail = queue("mail");
  const job = await mail.add("welcome", { to: "a@example.com" }, { jobId: "user-1" });
  await mail.add("later", {}, { delay: 600_000 });
  await mail.addBulk([1, 2].map((n) => ({ name: "bulk", data: { n }, opts: { priority: n } })));
  expect((await mail.add("welcome", {}, { jobId: "user-1" })).id).toBe(job.id);
  expect(await mail.getJob(job.id)).toMatchObject({ name: "welcome", data: { to: "a@example.com" } });
  expect(await mail.getJobCountsAsync()).toMatchObject({ waiting: 1, prioritized: 2, delayed: 1 });
  await mail.removeAsync(job.id);
  expect(await mail.getJob(job.id)).toBeNull();
});

test("workers complete each of many jobs once", async () => {
  const runs = [];
  const done = collect(await events("many"), "completed", 500);
  for (let n = 0; n < 2; n++) worker("many", async (job) => void runs.push(job.data.n), { concurrency: 20 });
  const numbers = Array.from({ length: 500 }, (_, n) => n);
  await queue("many").addBulk(numbers.map((n) => ({ name: "n", data: { n } })));
  await done;
  expect(runs.sort((a, b) => a - b)).toEqual(numbers);
});

test("progress, logs and the result reach the producer", async () => {
  const [reports, listener] = [queue("reports"), await events("reports")];
  const heard = Promise.all(["waiting", "active", "progress", "completed"].map((name) => once(listener, name)));
  const job = await reports.add("sum", { terms: [1, 2] });
  worker("reports", async (running) => {
    await running.updateProgress(50);
    await running.log("halfway");
    return { sum: 3 };
  });
  expect(await job.waitUntilFinished(listener, 30_000)).toEqual({ sum: 3 });
  expect((await heard).map(([event]) => event.jobId)).toEqual(Array(4).fill(job.id));
  expect((await reports.getJobLogs(job.id)).logs.join()).toContain("halfway");
});

test("a failing job is retried, and an unrecoverable one is not", async () => {
  const [flaky, runs] = [queue("flaky"), { retry: 0, fatal: 0 }];
  const listener = await events("flaky");
  // Unlike `once`, this adds no listener for "error", to which the client would pass each failure.
  const completed = collect(listener, "completed", 1);
  const fatal = await flaky.add("fatal", {}, { attempts: 5, backoff: 1 });
  await flaky.add("retry", {}, { attempts: 5, backoff: 1 });
  worker("flaky", async (job) => {
    if (++runs[job.name] === 3) return;
    throw job.name === "fatal" ? new UnrecoverableError("no use") : new Error("again");
  });
  await completed;
  expect(runs).toEqual({ retry: 3, fatal: 1 });
  expect(await flaky.getJobState(fatal.id)).toBe("failed");
});

test("a parent runs after its children, across queues, and sees their results", async () => {
  const finished = once(await events("parents"), "completed");
  const children = [2, 3].map((n) => ({ name: "square", queueName: "children", data: { n } }));
  const flows = keep(new FlowProducer(options));
  const tree = await flows.add({ name: "total", queueName: "parents", data: {}, children });
  expect((await flows.getFlow({ id: tree.job.id, queueName: "parents" })).children).toHaveLength(2);
  worker("parents", async (job) => Object.values(await job.getChildrenValues()).reduce((a, b) => a + b));
  worker("children", async (job) => job.data.n ** 2);
  expect((await finished)[0]).toMatchObject({ jobId: tree.job.id, returnvalue: 13 });
});

test("a chain runs in order", async () => {
  const order = [];
  const finished = collect(await events("chain"), "completed", 3);
  await keep(new FlowProducer(options)).addChain([..."abc"].map((name) => ({ name, queueName: "chain", data: {} })));
  worker("chain", async (job) => void order.push(job.name), { concurrency: 3 });
  await finished;
  expect(order).toEqual([..."abc"]);
});

test("a child that fails can fail its parent", async () => {
  const failed = once(await events("strict"), "failed");
  const child = { name: "child", queueName: "doomed", data: {}, opts: { attempts: 1, failParentOnFailure: true } };
  const tree = await keep(new FlowProducer(options)).add({ name: "p", queueName: "strict", data: {}, children: [child] });
  worker("doomed", () => Promise.reject(new Error("broken")));
  expect((await failed)[0].jobId).toBe(tree.job.id);
});

test("a scheduler produces jobs until it is removed", async () => {
  const ticks = queue("ticks");
  const twice = collect(worker("ticks", async () => {}), "completed", 2);
  await ticks.upsertJobScheduler("clock", { every: 100 }, { name: "tick", data: {} });
  expect((await twice).map((job) => job.name)).toEqual(["tick", "tick"]);
  expect(await ticks.removeJobScheduler("clock")).toBe(true);
});

test("the failed event has the job's data", async () => {
  const failed = collect(await events("bounces"), "failed", 1);
  await queue("bounces").add("mail", { to: "kim" }, { attempts: 1 });
  worker("bounces", () => Promise.reject(new Error("bounced")));
  expect((await failed)[0]).toMatchObject({ failedReason: "bounced", data: { to: "kim" } });
});

test("values that the client passes on unchecked do what their sender meant", async () => {
  const loose = queue("loose");
  const job = await loose.add("n", {}, { tags: [2026], stackTraceLimit: Infinity, delay: 600_000 });
  await job.changeDelay(-1);
  const completed = collect(await events("loose"), "completed", 1);
  const handler = async (running) => {
    for (const progress of [{ page: 2 }, 0 / 0, 1 / 0]) await running.updateProgress(progress);
    await running.log(404);
  };
  worker("loose", handler, { lockDuration: Infinity, removeOnComplete: { count: 100 } });
  await completed;
  expect(await loose.getJob(job.id)).toMatchObject({ progress: 100 });
  expect((await loose.getJobLogs(job.id)).logs.join()).toContain("404");
});
