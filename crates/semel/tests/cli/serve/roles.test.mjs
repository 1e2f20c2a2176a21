// bunqueue's TypeScript client under named tokens for the queues `a.*`. Run by `bun test`, from peers.rs.
import { afterEach, expect, test } from "bun:test";
import { once } from "node:events";
import process from "node:process";
import { FlowProducer, Queue, QueueEvents, Worker } from "bunqueue/client";

const as = (role) => ({ embedded: false, connection: { host: "127.0.0.1", port: Number(process.env.PORT), token: process.env[role] } });
const opened = [];
const keep = (resource) => (opened.push(resource), resource);

async function events(name) {
  const listener = keep(new QueueEvents(name, as("read")));
  await listener.waitUntilReady();
  return listener;
}

afterEach(async () => {
  for (const resource of opened.splice(0).reverse()) await resource.close();
});

test("a producer, a worker and a listener each need only their own role", async () => {
  const [queue, listener] = [keep(new Queue("a.mail", as("produce"))), await events("a.mail")];
  const completed = new Promise((resolve) => listener.on("completed", ({ jobId }) => jobId === "one" && resolve()));
  const job = await queue.add("first", { n: 1 }, { jobId: "one", attempts: 2, backoff: 1 });
  await queue.addBulk([2, 3].map((n) => ({ name: "more", data: { n } })));
  expect(await queue.getJobCountsAsync()).toMatchObject({ waiting: 3 });
  let runs = 0;
  keep(new Worker("a.mail", async (running) => {
    if (running.name !== "first") return;
    await running.updateProgress(50);
    await running.log("halfway");
    await running.updateData({ n: running.data.n + 1 });
    if (++runs === 1) throw new Error("once more");
    return "sent";
  }, { ...as("work"), concurrency: 3 }));
  await completed;
  expect([runs, await job.waitUntilFinished(listener, 30_000)]).toEqual([2, "sent"]);
  expect((await queue.getJobLogs("one")).logs.join()).toContain("halfway");
  expect(await queue.getWorkers()).toHaveLength(1);
});

test("flows and schedules", async () => {
  const finished = once(await events("a.parents"), "completed");
  const flows = keep(new FlowProducer(as("produce")));
  const flow = (queueName) => ({ name: "total", queueName: "a.parents", data: {}, children: [2, 3].map((n) => ({ name: "n", queueName, data: { n } })) });
  await expect(flows.add(flow("b.children"))).rejects.toThrow("Not permitted");
  await flows.add(flow("a.children"));
  keep(new Worker("a.parents", async (job) => Object.values(await job.getChildrenValues()).reduce((a, b) => a + b), as("work")));
  keep(new Worker("a.children", async (job) => job.data.n ** 2, as("work")));
  expect((await finished)[0]).toMatchObject({ returnvalue: 13 });

  const ticked = once(await events("a.ticks"), "waiting");
  await keep(new Queue("a.ticks", as("produce"))).upsertJobScheduler("clock", { every: 100 }, { name: "tick", data: {} });
  await ticked;
  expect(await keep(new Queue("a.ticks", as("admin"))).removeJobScheduler("clock")).toBe(true);
});

test("a push with the wrong role or queue is an error", async () => {
  await expect(keep(new Queue("b.mail", as("produce"))).add("n", {})).rejects.toThrow("Not permitted");
  await expect(keep(new Queue("a.mail", as("work"))).add("n", {})).rejects.toThrow("Not permitted");
});
