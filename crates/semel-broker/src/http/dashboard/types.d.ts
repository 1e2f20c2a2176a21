// What the dashboard uses of the API's responses, which ../api/components.json describes in full.

export type State =
  | "waiting" | "prioritized" | "paused" | "delayed" | "waiting-children" | "active" | "completed" | "failed";

export interface Queue {
  name: string;
  paused: boolean;
  oldestReadyAt: number | null;
  rateLimit: { max: number; duration: number } | null;
  concurrencyLimit: number | null;
  counts: Record<State, number>;
}

export interface Throughput { start: number; completed: number[]; failed: number[] }

interface JobBase {
  id: string;
  queue: string;
  name: string;
  state: State;
  priority: number;
  groupId: string | null;
  attempts: number;
  maxAttempts: number;
  progress: number;
  createdAt: number;
  runAt: number;
  startedAt: number | null;
  endedAt: number | null;
  error: string | null;
}

export interface JobSummary extends JobBase { dataPreview: string }

export interface Job extends JobBase {
  data: unknown;
  result: unknown;
  stacktrace: string[] | null;
  progressMessage: string | null;
  uniqueKey: string | null;
  tags: string[];
  timeout: number | null;
  stallCount: number;
  stepCount: number;
  timeline: { state: State; timestamp: number; attempt?: number; error?: string }[];
}

export interface StepAttempt {
  state: "running" | "done" | "failed" | "unknown" | "waiting" | "timed-out" | "abandoned";
  attempts: number;
  settled: boolean;
  startedAt: number;
  endedAt: number | null;
  error: string | null;
}

export interface Step extends StepAttempt {
  name: string;
  kind: "run" | "sleep" | "wait" | "signal";
  signal: string | null;
  until: number | null;
  result: unknown;
  undo: StepAttempt | null;
}

interface Undoing { step: string; cancelled: boolean; error: string | null }

export type Why = { id: string; queue: string; awaitedBy?: number; undoing?: Undoing } & (
  | { cause: "sleep"; step: string; until: number }
  | { cause: "signal"; step: string; signal: string; until: number | null }
  | { cause: "unknown"; step: string; undo: boolean; attempt: number; since: number; error: string | null; key: string }
  | { cause: "undo-failed"; step: string; error: string | null }
  | { cause: "delay"; until: number; reason?: string }
  | { cause: "backoff"; until: number; attempts: number }
  | { cause: "children"; count: number; children: { id: string; state: State | "removed" }[] }
  | { cause: "queue-paused" }
  | { cause: "queue-rate-limit"; max: number; duration: number; until: number }
  | { cause: "queue-concurrency"; limit: number; active: number }
  | { cause: "group-paused"; groupId: string }
  | { cause: "group-rate-limit"; groupId: string; until: number }
  | { cause: "group-concurrency"; groupId: string; limit: number; active: number }
  | { cause: "no-worker"; ahead: number; lastPullAt: number | null }
  | { cause: "jobs-ahead"; ahead: number }
  | { cause: "next" }
  | { cause: "running"; owner: string | null; since: number }
  | { cause: "completed"; at: number }
  | { cause: "failed"; at: number; reason: string | null; unrecoverable?: true; retryAt: number | null }
);

export interface LogLine { timestamp: number; level: string; message: string }

export interface FlowJob {
  id: string;
  depth: number;
  name: string | null;
  queue: string | null;
  state: State | "removed";
  omittedChildren: number;
}

export interface DeadLetters {
  total: number;
  byReason: Record<string, number>;
  deadLetters: { job: JobSummary; reason: string }[];
  truncated: boolean;
}

export interface Schedule {
  name: string;
  jobName: string;
  queue: string;
  schedule: string | null;
  repeatEvery: number | null;
  timezone: string | null;
  nextRun: number;
  executions: number;
  maxLimit: number | null;
}

export interface Worker {
  id: string;
  name: string;
  queues: string[];
  concurrency: number;
  hostname: string;
  pid: number;
  status: "active" | "stale";
  lastSeen: number;
  activeJobs: number;
  processedJobs: number;
  failedJobs: number;
}

export type Role = "read" | "produce" | "work" | "admin";

export interface Caller {
  name: string;
  roles: Role[];
  queues: string[];
  sets: string[];
  sections: { id: string; label: string; module: string; styles: string[] }[];
}

// The dashboard's own shapes.

export type Content = Node | string | null | undefined | false | Content[];

export type Parameters = Record<string, string | number | null | undefined>;

export interface Route { section: string; subject: string; query: URLSearchParams }

/** `subject` is the one that the page chose, if the address named none. */
export interface View { title: string; content: Content; subject?: string }

export type Page = (route: Route, queues: Promise<Queue[]>) => Promise<View>;
