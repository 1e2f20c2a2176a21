// Calls every operation of the API, and has an independent validator check each exchange against the description.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { Validator } from "@seriousme/openapi-schema-validator";
import Ajv from "ajv/dist/2020.js";

const description = await (await fetch(`${process.env.SITE}/api/v1/openapi.json`)).json();
const operations = new Map(Object.entries(description.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => [operation.operationId, { path, method, ...operation }])));
const neverSucceeded = new Set(operations.keys());

// Clients must allow for new fields. Here a field that the description lacks is a fault.
const closed = JSON.parse(JSON.stringify(description.components.schemas), (_key, value) =>
  value?.properties && value.type ? { additionalProperties: false, ...value } : value);
const ajv = new Ajv({ strict: false }).addSchema({ components: { schemas: closed } }, "api");

function conform(content, mediaType, value) {
  assert.ok(ajv.validate(`api${content[mediaType].schema.$ref}`, value), `${ajv.errorsText()} in ${JSON.stringify(value)}`);
}

async function call(id, { ...parameters } = {}, body = undefined) {
  const { path, method, requestBody, responses } = operations.get(id);
  const take = (_match, name) => [encodeURIComponent(parameters[name]), delete parameters[name]][0];
  const url = `${process.env.SITE}${path.replace(/{(\w+)}/g, take)}?${new URLSearchParams(parameters)}`;
  if (body) conform(requestBody.content, "application/json", body);
  const response = await fetch(url, { method, headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
  const { content } = response.ok ? responses[response.status] : description.components.responses.Problem;
  if (response.ok) neverSucceeded.delete(id);
  if (!content) return assert.equal(await response.text(), "");
  const answer = await response.json();
  conform(content, response.headers.get("content-type"), answer);
  return answer;
}

const cause = async (id) => (await call("getWhy", { id })).cause;
const state = async (id) => (await call("getJob", { id })).state;
const mail = { queue: "mail" };

test("the description is valid OpenAPI 3.1", async () => {
  assert.deepEqual(await new Validator().validate(structuredClone(description)), { valid: true });
});

test("reading", async () => {
  const { queues } = await call("listQueues");
  assert.deepEqual(queues.map(({ name }) => name), ["charges", "mail", "pages", "parts", "reports"]);
  const states = new Set();
  for (const { name: queue } of queues) {
    for (const { id, state } of (await call("listJobs", { queue, limit: 1000 })).jobs) {
      for (const operation of ["getJob", "getWhy", "getLogs", "getFlow"]) assert.ok(!(await call(operation, { id })).code);
      states.add(state);
    }
  }
  assert.deepEqual([...states].sort(), ["active", "completed", "delayed", "failed", "waiting", "waiting-children"]);
  assert.equal((await call("listJobs", { ...mail, state: "delayed,active" })).jobs.length, 2);
  assert.deepEqual((await call("getFlow", { id: "page-2" })).jobs.map(({ id, depth }) => [id, depth]),
    [["report", 0], ["page-1", 1], ["page-2", 1]]);
  assert.equal((await call("getThroughput", { ...mail, minutes: 5 })).completed.reduce((sum, jobs) => sum + jobs), 1);
  assert.deepEqual((await call("getCaller")).roles, ["admin"]);
  assert.equal((await call("listWorkers")).workers[0].name, "mailer");
  assert.equal((await call("getJob", { id: "no/such job" })).code, "not-found");
});

test("pushing", async () => {
  const job = { id: "a/b c", name: "n", data: [0, false], priority: 3, backoff: { type: "fixed", delay: 5 }, groupId: "g" };
  assert.equal((await call("pushJob", { queue: "new" }, job)).id, job.id);
  assert.deepEqual((await call("getJob", { id: job.id })).data, job.data);
  assert.deepEqual((await call("pushJobs", { queue: "new" }, { jobs: [{ id: "one" }, { id: "two" }] })).ids, ["one", "two"]);
});

test("steering a queue and a group", async () => {
  await call("pause", mail);
  assert.equal(await cause("last"), "queue-paused");
  await call("resume", mail);
  await call("setConcurrency", mail, { limit: 1 });
  await call("setRateLimit", mail, { max: 5, duration: 1000 });
  assert.equal(await cause("last"), "queue-concurrency");
  assert.deepEqual((await call("getQueue", mail)).rateLimit, { max: 5, duration: 1000 });
  await call("clearConcurrency", mail);
  await call("clearRateLimit", mail);
  assert.equal((await call("getQueue", mail)).rateLimit, null);
  assert.equal(await cause("last"), "jobs-ahead");

  const group = { queue: "new", group: "g" };
  await call("pause", group);
  assert.deepEqual([await cause("a/b c"), await cause("one")], ["group-paused", "no-worker"]);
  await call("resume", group);
  await call("liftGroupWait", group);
  assert.equal(await cause("a/b c"), "no-worker");
});

test("steering a job", async () => {
  await call("expediteJob", { id: "last" });
  assert.equal(await cause("last"), "next");
  assert.equal((await call("promoteJob", { id: "last" })).code, "conflict");
  await call("promoteJob", { id: "later" });
  await call("retryJob", { id: "dead-1" });
  await call("unblockJob", { id: "report" });
  for (const id of ["later", "dead-1", "report"]) assert.equal(await state(id), "waiting");
  for (const id of ["later", "dead-2"]) {
    await call("deleteJob", { id });
    assert.equal((await call("getJob", { id })).code, "not-found");
  }
});

test("steps", async () => {
  const states = async (id) => (await call("getSteps", { id })).steps.map(({ state }) => state);
  assert.deepEqual([await cause("doubt"), await states("doubt")], ["unknown", ["done", "done", "unknown"]]);
  const [step, signal] = [{ id: "doubt", step: "charge" }, { id: "unpaid", signal: "paid" }];
  assert.equal((await call("settleStep", { ...step, step: "none" }, { outcome: "done" })).code, "not-found");
  assert.equal((await call("settleStep", step, { outcome: "done", result: 1, attempt: 2 })).code, "conflict");
  assert.deepEqual(await call("settleStep", step, { outcome: "done", result: 1, attempt: 1 }), { changed: true });
  assert.deepEqual(await call("signalJob", signal, { data: 5 }), { duplicate: false, state: "waiting" });
  assert.equal((await call("signalJob", signal, { data: 6 })).code, "conflict");
  await call("deleteJob", { id: "doubt" });
  assert.equal((await call("getWhy", { id: "doubt" })).undoing.step, "reserve");
  await call("settleStep", { ...step, step: "reserve" }, { outcome: "not-done", undo: true });
  assert.equal((await call("getSteps", { id: "doubt" })).steps[0].undo.state, "failed");
});

test("schedules", async () => {
  await call("putSchedule", { name: "often" }, { queue: "new", repeatEvery: 3_600_000, data: {} });
  await call("deleteSchedule", { name: "nightly" });
  assert.deepEqual((await call("listSchedules")).schedules.map(({ name }) => name), ["often"]);
});

test("in bulk", async () => {
  const charges = { queue: "charges" };
  const { total, deadLetters } = await call("listDeadLetters", { ...charges, limit: 1 });
  assert.deepEqual([total, deadLetters.map(({ job }) => job.id)], [2, ["dead-3"]]);
  assert.equal((await call("retryDeadLetters", { ...charges, reason: "timeout" })).count, 0);
  assert.equal((await call("deleteDeadLetters", charges)).count, 2);
  assert.equal((await call("clean", mail, { state: "completed", grace: 0 })).count, 1);
  assert.equal((await call("drain", mail)).count, 119);
  await call("deleteQueue", mail);
  assert.equal((await call("getQueue", mail)).code, "not-found");
});

test("webhook calls", async () => {
  const listed = async () => (await call("listWebhooks")).webhooks[0];
  while ((await listed()).failedCalls < 2) await setTimeout(10);
  const { id: webhook } = await listed();
  const first = await call("listWebhookCalls", { webhook, limit: 1 });
  const second = await call("listWebhookCalls", { webhook, after: first.next });
  assert.deepEqual([...first.calls, ...second.calls].map(({ jobId }) => jobId), ["page-1", "page-2"]);
  assert.deepEqual((await call("listWebhookCalls", { webhook, state: "waiting" })).calls, []);
  const one = { webhook, delivery: first.calls[0].deliveryId };
  assert.deepEqual(await call("deleteWebhookCalls", one), { count: 1, remaining: 1 });
  assert.equal((await call("retryWebhookCalls", one)).code, "not-found");
  assert.equal((await call("retryWebhookCalls", { webhook, delivery: "" })).code, "not-found");
  assert.equal((await call("retryWebhookCalls", { webhook: "none" })).code, "not-found");
  assert.equal((await call("retryWebhookCalls", { webhook })).count, 1);
});

test("no operation was left out", () => assert.deepEqual([...neverSucceeded], []));
