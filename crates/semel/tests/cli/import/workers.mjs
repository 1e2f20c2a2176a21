// bunqueue's stock Worker on each queue that the arguments name, at $PORT. Prints a line of JSON for each run.
import process from "node:process";
import { Worker } from "bunqueue/client";

const options = { embedded: false, concurrency: 1, connection: { host: "127.0.0.1", port: Number(process.env.PORT) } };

for (const queue of process.argv.slice(2)) {
  new Worker(
    queue,
    async (job) => {
      const run = { queue, id: job.id, data: job.data };
      if (queue === "parents") {
        run.values = await job.getChildrenValues();
        run.ignored = await job.getIgnoredChildrenFailures();
        run.failed = await job.getFailedChildrenValues();
      }
      process.stdout.write(`${JSON.stringify(run)}\n`);
      return { by: job.id };
    },
    options,
  );
}
