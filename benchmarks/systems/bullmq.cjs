// BullMQ with job schedulers. It answers the commands that __init__.py lists.
const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");
const { Agent, request } = require("undici");

const CONCURRENCY = 100;
const IN_FLIGHT = 1000; // Job schedulers have no bulk call, so upserts share the connection instead.
const KEEP = { removeOnComplete: 1000, removeOnFail: 1000 };

const { hostname, port } = new URL(process.env.BENCH_REDIS_URL);
const connection = { host: hostname, port: Number(port) };
const queue = new Queue("bench", { connection });
const dispatcher = new Agent({ connections: CONCURRENCY });
const calls = [];

// Date.now() drops the fraction of a millisecond, which would flatter lateness.
const nowS = () => (performance.timeOrigin + performance.now()) / 1000;

async function tick({ data: { n, url } }) {
  if (!url) return void calls.push([n, nowS()]);
  const headers = { "content-type": "application/json" };
  const reply = await request(url, { dispatcher, method: "POST", headers, body: JSON.stringify({ n }) });
  await reply.body.dump();
  if (reply.statusCode >= 300) throw new Error(`HTTP ${reply.statusCode}`);
}

function put({ id, n, target, cron, zone, at_ms }) {
  const data = target === "async" ? { n } : { n, url: target };
  if (!cron) {
    const timestamp = Date.now(); // The delay counts from this, so the job is due at exactly at_ms.
    return queue.add("tick", data, { ...KEEP, jobId: id, timestamp, delay: at_ms - timestamp });
  }
  // The process runs in UTC, and naming a zone costs time.
  const repeat = zone === "UTC" ? { pattern: cron } : { pattern: cron, tz: zone };
  return queue.upsertJobScheduler(id, repeat, { name: "tick", data, opts: KEEP });
}

const commands = {
  async store({ jobs }) {
    const began = nowS();
    let next = 0;
    const lane = async () => {
      while (next < jobs.length) await put(jobs[next++]);
    };
    await Promise.all(Array.from({ length: IN_FLIGHT }, lane));
    return nowS() - began;
  },
  async start() {
    const worker = new Worker("bench", tick, { connection, concurrency: CONCURRENCY });
    worker.on("failed", (job, error) => console.error(error));
    await worker.waitUntilReady();
  },
  async calls({ count, deadline_s }) {
    while (calls.length < count && nowS() < deadline_s) await sleep(250);
    return calls;
  },
  async next_fires() {
    const schedulers = await queue.getJobSchedulers();
    return Object.fromEntries(schedulers.map(({ key, next }) => [key, next / 1000]));
  },
};

async function serve() {
  await queue.waitUntilReady();
  console.log("null");
  for await (const line of createInterface({ input: process.stdin })) {
    const [command, args] = JSON.parse(line);
    console.log(JSON.stringify((await commands[command](args)) ?? null));
  }
  process.exit();
}

serve();
