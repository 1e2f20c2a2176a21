// What the routes of the pages promise whatever a page does, with each answer held to the OpenAPI description.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";

import { Ajv2020 } from "ajv/dist/2020.js";

import { mailServer, serve, shell, until } from "./support.js";

const mail = await mailServer();
const template = (greeting) => writeFileSync("letter.typ", `${greeting} #json("data.json").name`);
template("Dear");
writeFileSync("mail.txt", "Subject: {key}\n\nHello");
writeFileSync("semel.toml", `
[letters]
template = "letter.typ"
out = "letters"
key = "id"
column = ["amount:decimal"]
[letters.send]
smtp = "smtp://${mail.address}"
from = "us@example.com"
to = "{email}"
body = "mail.txt"
connections = 1
[slips]
template = "letter.typ"
out = "slips"
key = "id"
password = "{pin}"
[slow]
template = "letter.typ"
out = "slow"
key = "id"
finish = "if test -e hold; then touch held; while test -e hold; do sleep 0.05; done; fi; cat"
`);
const [admin, reader] = ["admin", "read"].map((role) => shell(`semel token new ${role} --role ${role} --tokens tokens.json`).trim());
const site = await serve(["--tokens", "tokens.json"]);
const description = await (await fetch(`${site.url}/api/v1/openapi.json`)).json();
const ajv = new Ajv2020({ strict: false, validateFormats: false }).addSchema(description, "api");
const unused = new Set(Object.entries(description.paths).filter(([path]) => path.includes("/sets/"))
  .flatMap(([, operations]) => Object.values(operations).map(({ operationId }) => operationId)));

async function call(method, address, body, { token = admin, key } = {}) {
  const headers = { authorization: `Bearer ${token}`, "content-type": typeof body === "string" ? "text/csv" : "application/json", ...(key && { "idempotency-key": key }) };
  const response = await fetch(`${site.url}/api/v1/${address}`, { method, headers, body: typeof body === "string" ? body : JSON.stringify(body) });
  const [text, path] = [await response.text(), `/${address.split("?")[0]}`];
  const [, operations] = Object.entries(description.paths).find(([it]) => new RegExp(`^(/api/v1)?${it.replace("/api/v1", "").replace(/\{\w+\}/g, "[^/]+")}$`).test(path));
  const { operationId, responses } = operations[method.toLowerCase()];
  const answer = text ? JSON.parse(text) : {};
  if (response.status !== 204) {
    const name = response.ok ? responses[response.status].content["application/json"].schema.$ref : "#/components/schemas/Problem";
    assert.ok(ajv.validate(`api${name}`, answer), `${operationId}: ${ajv.errorsText()} in ${text}`);
  }
  if (response.ok) unused.delete(operationId);
  return { ...answer, http: response.status };
}

const state = (set = "letters") => call("GET", `sets/${set}`);
const idle = (set) => until("no task runs", () => state(set).then((it) => !it.task && it));
const post = (route, body, options) => call("POST", `sets/letters/${route}`, body, options);
const thrice = (request) => Promise.all([request(), request(), request()]).then((answers) => answers.map(({ http }) => http));
const letters = (...ids) => `id,name,email,amount\n${ids.map((id) => `${id[0]},${id},${id[0]}@example.com,1\n`).join("")}`;
const issued = (folder) => shell(`cd ${folder}; ls | grep pdf || true`).split(/\s/).join("");

async function upload(text, set = "letters", name = "rows.csv") {
  const replaces = (await state(set)).upload?.id;
  assert.equal((await call("PUT", `sets/${set}/upload?${new URLSearchParams({ name, ...(replaces && { replaces }) })}`, text)).http, 200);
  return idle(set);
}

test("a check is issued once, and only while it holds", async () => {
  const first = await upload(letters("a", "b"), "letters", "exports/2026/rows.csv");
  assert.equal(first.upload.name, "rows.csv");
  assert.equal((await call("PUT", "sets/letters/upload?name=other.csv", letters("z"))).code, "outdated");
  assert.equal((await post("issue", { id: first.check.id }, { token: reader })).http, 403);
  assert.equal((await call("GET", `sets/letters/checks/${first.check.id}/picture?sample=1`)).pages, 1);

  template("Hello");
  await post("issue", { id: first.check.id });
  const second = await idle();
  assert.deepEqual([second.outcome.ending, issued("letters")], ["stale", ""]);
  assert.deepEqual(await thrice(() => post("issue", { id: second.check.id })), [200, 200, 200]);
  assert.equal((await idle()).outcome.counts.rendered, 2);
  assert.equal((await post("issue", { id: second.check.id })).task, null);
  assert.equal((await post("issue", { id: first.check.id })).code, "outdated");
  assert.equal((await call("GET", "sets/letters/runs")).total, 1);
});

test("a reissue takes the listed documents alone, and none that a terminal has changed since", async () => {
  const { check } = await upload(letters("a", "bee", "c"));
  assert.deepEqual((await call("GET", `sets/letters/checks/${check.id}/rejects?kind=changed`)).rejects.map(({ key }) => key), ["b"]);
  writeFileSync("other.csv", letters("a", "bob"));
  shell("semel run letters --rows other.csv --overwrite --render-only");
  await post("reissue", { id: check.id });
  const again = await idle();
  assert.equal(again.outcome.ending, "stale");
  await post("reissue", { id: again.check.id });
  const done = await idle();
  assert.deepEqual([done.outcome.counts.reissued, issued("letters")], [1, "a.pdfb.pdf"]);
  assert.equal((await post("reissue", { id: done.check.id })).http, 409);
  assert.equal((await call("GET", `sets/letters/runs/${done.outcome.run}`)).requested_by, "admin");
  assert.equal((await call("GET", "sets/letters/picture?key=b&revision=1")).pages, 1);
});

test("a test and a plan are each sent once, and a plan leaves out what came later", async () => {
  assert.deepEqual(await thrice(() => post("test", { to: "me@example.com" }, { key: "one" })), [200, 200, 200]);
  assert.equal((await post("test", { to: "{email}" })).http, 400);
  assert.deepEqual(mail.inbox.splice(0).flatMap(({ to }) => to), ["me@example.com", "me@example.com"]);
  const plan = await post("plan");
  await post("issue", { id: (await state()).check.id });
  await idle();
  assert.deepEqual(await thrice(() => post("send", { id: plan.id })), [200, 200, 200]);
  const { outcome } = await idle();
  assert.deepEqual([plan.counts.sent, mail.recipients()], [2, ["a@example.com", "b@example.com"]]);
  assert.deepEqual((await call("GET", `sets/letters/runs/${outcome.run}/rejects`)).rejects.map(({ key }) => key), ["c"]);
});

test("a send that a kill cuts short is offered again, and doubles nothing", async () => {
  await post("issue", { id: (await upload(letters("d", "e"))).check.id });
  await idle();
  mail.atDot = ({ to }) => to[0] === "d@example.com" && "fall silent";
  await post("send", { id: (await post("plan")).id });
  await until("d is at the server", () => mail.recipients().includes("d@example.com"));
  assert.equal((await call("DELETE", `sets/letters/upload?upload=${(await state()).upload.id}`)).code, "in-use");
  await site.restart();
  mail.atDot = () => null;
  assert.equal((await idle()).outcome.ending, "cut");
  const plan = await post("plan");
  assert.deepEqual([plan.counts.sent, plan.counts.ambiguous], [1, 1]);
  await post("send", { id: plan.id });
  await idle();
  assert.deepEqual(mail.recipients().map((to) => to[0]).join(""), "abcde");
  assert.deepEqual((await call("GET", "sets/letters/search?delivery=ambiguous")).documents.map(({ key }) => key), ["d"]);
});

test("an answer settles the attempt that it is about, and no later one", async () => {
  const { operation, attempts } = (await call("GET", "documents/letters/d/history")).deliveries[0];
  const settle = () => post("settle", { key: "d", operation, attempts, was_sent: false });
  assert.deepEqual(await thrice(settle), [204, 204, 204]);
  mail.atDot = () => "hang up";
  await post("send", { id: (await post("plan")).id });
  assert.equal((await idle()).outcome.counts.ambiguous, 1);
  assert.equal((await settle()).code, "outdated");
});

test("a run that a kill cuts short is checked again and offered, and one can be stopped", async () => {
  const { check } = await upload(letters("a", "b"), "slow");
  shell("touch hold");
  await call("POST", "sets/slow/issue", { id: check.id });
  await until("a document is in hand", () => shell("ls").includes("held"));
  await site.restart();
  const { task, outcome } = await state("slow");
  assert.deepEqual([outcome.ending, task.kind], ["cut", "check"]);
  assert.equal((await call("GET", "sets/slow/runs/1")).ended_at, null);
  assert.equal((await call("POST", "sets/slow/stop", { id: task.id })).http, 200);
  const stopped = await idle("slow");
  assert.match(stopped.refusal, /stopped/);
  shell("rm hold");
  await call("POST", "sets/slow/check", { upload: stopped.upload.id });
  await call("POST", "sets/slow/issue", { id: (await idle("slow")).check.id });
  await idle("slow");
  assert.equal(issued("slow"), "a.pdfb.pdf");
});

test("an ambiguous number is read as a person says, and an erasure takes the upload away", async () => {
  const { upload: { id }, check } = await upload("id,name,email,amount\na,a,a@example.com,1\nf,Fay Secret,f@example.com,1.500\n");
  assert.equal(check.report.counts.rejected, 1);
  await post("check", { upload: id, reading: { decimal_mark: "comma" } });
  assert.equal((await idle()).check.first_rows.rows[1][1][3], "1500");
  shell("semel doc erase a --set letters --yes");
  assert.deepEqual([(await state()).upload, shell("grep -rla 'a@example.com' letters || true")], [null, ""]);
});

test("a file with passwords is never stored", async () => {
  const rows = "id,name,pin\na,Ann,sesame-4711\n";
  const { check } = await upload(rows, "slips");
  assert.deepEqual([check.samples, check.first_rows, shell("grep -rla sesame slips || true")], [[], null, ""]);
  await call("POST", "sets/slips/issue", { id: check.id });
  await idle("slips");
  assert.match((await call("GET", "sets/slips/picture?key=a")).detail, /password/);
  await site.restart("SIGTERM");
  assert.match((await state("slips")).refusal, /Drop it here again/);
  assert.equal((await call("DELETE", `sets/slips/upload?upload=${(await upload(rows, "slips")).upload.id}`)).upload, null);
});

test("every route of the pages was used", () => assert.deepEqual([...unused], []));
