// What the document routes answer, as far as the pages read it.

export type DeliveryState =
  | "unsent" | "sending" | "sent" | "partial" | "failed" | "refused" | "skipped" | "ambiguous" | "unrecorded";

export type Counts = Record<string, number>;

export interface SetSummary { name: string; channels: { name: string; mail: boolean }[] }

export interface Totals { fields: string[]; by: string | null; documents: number; sums: Record<string, Record<string, string>> }

export interface Report {
  ending?: "complete" | "limited" | "interrupted" | "gave_up";
  channel?: string;
  input?: { name: string; sha256?: string | null; rows?: number; notes?: string[] };
  counts?: Counts;
  withdrawn?: number;
  documents_in_output?: number;
  vanished?: number;
  vanished_keys?: string[];
  documents_with_warnings?: number;
  warnings?: { key: string; line: number; page: number; message: string }[];
  input_totals?: Totals | null;
  totals?: Totals | null;
}

export interface Reading { decimal_mark: string | null; date_order: string | null; encoding: string | null; sheet: string | null }

export interface Upload { id: string; name: string; size_bytes: number; at: string; by: string; reading: Reading }

export interface Check {
  id: string;
  at: string;
  report: Report;
  first_rows: { columns: string[]; rows: [line: number, cells: string[]][] } | null;
  samples: string[];
  warnings: string[];
  changed_listed: number;
}

export interface Task {
  id: string;
  kind: "check" | "issue" | "reissue" | "send";
  done?: number;
  of?: number | null;
  is_stopping?: boolean;
}

export interface Outcome {
  task: Task;
  at: string;
  ending: "complete" | "stopped" | "cut" | "stale" | "failed";
  counts: Counts | null;
  cause: string | null;
  run: number | null;
}

export interface SetState {
  takes_uploads: boolean;
  sends: boolean;
  mails: boolean;
  upload: Upload | null;
  check: Check | null;
  refusal: string | null;
  task: Task | null;
  outcome: Outcome | null;
  deliveries: Partial<Record<DeliveryState, number>> | null;
}

export interface Plan {
  id: string;
  counts: Counts;
  problems: { key: string; outcome: DeliveryState; cause: string }[];
  doubts: string[];
  stopped: string | null;
  message: string | null;
}

export interface Reject { line: number | null; key: string; code: string; cause: string }

export interface Rejects { total: number; rejects: Reject[] }

export interface Run {
  number: number;
  kind: "issue" | "send";
  requested_by: string | null;
  started_at: string;
  ended_at: string | null;
  is_last?: boolean;
  report: Report;
}

export interface Overview {
  key: string;
  number: string | null;
  date: string;
  revision: number;
  status: "issued" | "void";
  delivery: DeliveryState;
  fields?: Record<string, string>;
}

export interface Found { documents: Overview[]; fields: string[]; total: number | null; unsearched: number; sends: boolean }

export interface Revision { revision: number; file: string; sha256: string; issued_at: string; changed: string[] | null; xml?: unknown }

export interface Attempt { at: string; to?: string[]; state: DeliveryState; message: string | null; note?: string }

export interface Delivery {
  revision: number;
  channel: string;
  state: DeliveryState;
  attempts: number;
  provider_key: string | null;
  message: string | null;
  operation: string;
  history: Attempt[];
}

export interface Dossier {
  key: string;
  status: "issued" | "void" | "erased";
  withdrawn_at: string | null;
  note: string | null;
  number: string | null;
  record: Record<string, unknown> | null;
  revisions: Revision[];
  deliveries: Delivery[];
}
