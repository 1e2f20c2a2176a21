// A server of documents and a mail server, both on loopback. `semel` is on the path, and the folder is the test's own.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

export const shell = (script) => execFileSync("sh", ["-ec", script], { encoding: "utf8", stdio: ["ignore", "pipe", "pipe"] });

export async function until(what, look) {
  for (const deadline = Date.now() + 120_000; Date.now() < deadline; await sleep(25)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(`gave up waiting until ${what}`);
}

/** `atDot` may answer "hang up" or "fall silent" for a message, which is then kept and never acknowledged. */
export async function mailServer() {
  const mail = { inbox: [], atDot: () => null, recipients: () => mail.inbox.flatMap(({ to }) => to).sort() };
  const server = createServer((socket) => {
    let message = null;
    const reply = (text) => socket.write(`${text}\r\n`);
    socket.unref();
    reply("220 here");
    createInterface({ input: socket, crlfDelay: Infinity }).on("error", () => {}).on("line", (line) => {
      if (message?.text === undefined) {
        if (line.startsWith("MAIL")) message = { to: [] };
        if (line.startsWith("RCPT")) message.to.push(line.split(/[<>]/)[1]);
        if (line === "DATA") message.text = "";
        reply({ DATA: "354 go on", QUIT: "221 bye" }[line] ?? "250 ok");
      } else if (line === ".") {
        mail.inbox.push(message);
        const act = mail.atDot(message);
        message = null;
        if (act === "hang up") socket.destroy();
        else if (!act) reply("250 queued");
      } else message.text += `${line}\n`;
    });
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return Object.assign(mail, { address: `127.0.0.1:${server.address().port}` });
}

/** It comes back from a restart at the same address. */
export async function serve(flags = []) {
  let child;
  const site = { url: "http://127.0.0.1:0" };
  async function start() {
    const http = new URL(site.url).host;
    child = spawn("semel", ["serve", "--listen", "127.0.0.1:0", "--http", http, "--documents", "semel.toml", ...flags]);
    let said = "";
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (said += text));
    site.url = await until("the server listens", () => {
      if (child.exitCode !== null) throw new Error(said);
      return /http on (\S+)\n/.exec(said)?.[1].replace(/^/, "http://");
    });
  }
  site.stop = (signal) => (child.kill(signal) ? once(child, "exit") : null);
  site.restart = async (signal = "SIGKILL") => {
    await site.stop(signal);
    await start();
  };
  after(() => site.stop("SIGKILL"));
  await start();
  return site;
}
