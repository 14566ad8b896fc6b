// Creates a job, triggers it, and prints its result. See docs/other-languages.md.
import { credentials, Metadata, type ServiceError } from "@grpc/grpc-js";

import type { Job } from "./generated/tickwell/v1/job.js";
import { JobServiceClient, PutJobRequest, TriggerJobRequest } from "./generated/tickwell/v1/job_service.js";
import { type Run, RunState } from "./generated/tickwell/v1/run.js";
import { RunServiceClient } from "./generated/tickwell/v1/run_service.js";

const broker = process.env.TICKWELL_BROKER ?? "127.0.0.1:7400";
// For a broker with TLS, use credentials.createSsl() instead.
const jobs = new JobServiceClient(broker, credentials.createInsecure());
const runs = new RunServiceClient(broker, credentials.createInsecure());
const auth = new Metadata();
auth.set("authorization", `Bearer ${process.env.TICKWELL_TOKEN}`);
const options = { deadline: Date.now() + 30_000 };

function reply<T>(call: (done: (error: ServiceError | null, value: T) => void) => void): Promise<T> {
  return new Promise((resolve, reject) => call((error, value) => (error ? reject(error) : resolve(value))));
}

// PutJob creates or replaces, so this program can run twice.
const put = PutJobRequest.create({
  job: { app: "examples", name: "greet-typescript", cron: "0 9 * * *", handler: "greet" },
});
const job = await reply<Job>((done) => jobs.putJob(put, auth, options, done));
console.log(`saved ${job.app}/${job.name}: ${job.scheduleText}`);

const trigger = TriggerJobRequest.create({
  job: "examples/greet-typescript",
  params: JSON.stringify({ name: "TypeScript" }),
});
let run = await reply<Run>((done) => jobs.triggerJob(trigger, auth, options, done));

// The last message has the final state and the result.
for await (const change of runs.watchRun({ id: run.id }, auth, options)) run = change;
if (run.state !== RunState.RUN_STATE_SUCCEEDED) {
  throw new Error(`run ${run.id} ended ${RunState[run.state]}: ${run.reason}`);
}
console.log("result:", run.result);

jobs.close();
runs.close();
