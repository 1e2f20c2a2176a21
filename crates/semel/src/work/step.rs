//! `semel step`: one durable step of a script that `semel work` runs.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use semel_client::{Finding, JobError, Lease, Payload, StepRun};
use semel_once::command::{Pipe, Process};
use semel_wire::limits::STEP_VALUE_BYTES;
use semel_wire::msgpack::Kind;
use tokio::process::Command;

use super::activity::Activity;
use super::command::{Output, last_words, relay};
use super::pass::Pass;
use crate::terminal::{print, say};
use crate::{connect, duration, exit};

// From sysexits.h, and from timeout(1).
const HOPELESS: i32 = 65;
const NOTHING_THERE: i32 = 66;
const CANNOT_TELL: i32 = 70;
const LATER: i32 = 75;
const TIMED_OUT: u8 = 124;

/// Set for the commands of a step.
pub(super) const IN_STEP: &str = "SEMEL_STEP";

/// Run a command once for a job, sleep, or wait for a signal, in a script that `semel work` runs
///
/// The script starts from the top whenever its job runs, on any worker. A step that has finished prints its stored
/// output. When the job must wait, `semel step` exits with 75, so that a script under `set -e` stops there.
///
/// A command that exits with 0 is done. With 75 (try later), 66 (nothing to act on) or 65 (refused for good) it says
/// that nothing happened. After any other end its outcome is unknown, and the job waits until that is settled.
///
/// Every command gets SEMEL_PROVIDER_KEY, an idempotency key that is the same in every attempt, and SEMEL_STEP and
/// SEMEL_STEP_ATTEMPT.
#[derive(clap::Args)]
#[command(override_usage = "\
semel step <NAME> [OPTIONS] -- <COMMAND>...
       semel step <NAME> --sleep <DURATION>
       semel step <NAME> --wait [--signal <NAME>] [--timeout <DURATION>]")]
#[command(group = clap::ArgGroup::new("kind").required(true).args(["command", "sleep", "wait"]))]
#[command(
    after_help = r#"Exit code: 0, 75 (the job must wait), 124 (no signal in time), 65 (a name used twice, or other
input), or that of a command that failed.

Examples:
  charge=$(semel step charge --input "$amount" --undo ./refund.sh -- ./charge.sh "$amount")
  semel step cool-off --sleep 1h
  payment=$(semel step paid --wait --timeout 14d)"#
)]
pub(crate) struct Args {
    /// The step's name, which no other step of the job has
    name: String,
    /// What the step acts on; a later run with other input is refused. The command line does not count
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, requires = "command")]
    input: Option<String>,
    /// Run the command, or its undo, again when the outcome is unknown; only if that is safe
    #[arg(long, requires = "command", conflicts_with_all = ["sleep", "wait"])]
    repeatable: bool,
    /// A shell command that takes the step back if the job fails for good or is cancelled. It gets the step's output
    /// on stdin
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["sleep", "wait"])]
    undo: Option<OsString>,
    /// A shell command that finds out whether an interrupted step happened. It exits with 0 and the step's output if
    /// so, with 66 if not, and with 70 if it cannot tell
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["sleep", "wait"])]
    reconcile: Option<OsString>,
    /// Let this much time pass, without holding a worker
    #[arg(long, value_parser = duration::parse, value_name = "DURATION", conflicts_with = "input")]
    sleep: Option<Duration>,
    /// Wait for `semel job signal`, without holding a worker, and print the signal's data
    #[arg(long, conflicts_with = "input")]
    wait: bool,
    /// The signal to wait for [default: the step's name]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["sleep", "command"])]
    signal: Option<String>,
    /// Stop waiting after this long, and exit with 124
    #[arg(long, value_parser = duration::parse, value_name = "DURATION", conflicts_with_all = ["sleep", "command"])]
    timeout: Option<Duration>,
    /// The program and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(args: Args) -> exit::Outcome {
    let (lease, activity) = Pass::from_environment()?;
    let _taking_a_step = activity.step();
    connect::block_on(async {
        let taken = match std::env::var_os(IN_STEP) {
            // Not with 65, which would say that the outer step has done nothing.
            Some(outer) => Err(format!("Step {:?} is inside step {outer:?}, so it cannot replay", args.name).into()),
            None => take(&lease, &activity, &args).await,
        };
        let error = match taken {
            Ok(Some(output)) => return print(output).map(|_| ExitCode::SUCCESS).map_err(Into::into),
            Ok(None) => return Ok(ExitCode::from(TIMED_OUT)),
            Err(error) => error,
        };
        // A failure that replays has only its text, and must take the script the same way as it did at first.
        let (text, name) = (error.to_string(), &args.name);
        let own = exit_code_in(&text);
        say(&if own.is_some() { format!("step {name:?} failed with {text}") } else { text });
        Ok(ExitCode::from(match own {
            Some(code) => code,
            None if error.is_hand_back() => LATER as u8,
            None if error.is_unrecoverable() => HOPELESS as u8,
            None => exit::FAILED,
        }))
    })
}

fn exit_code_in(error: &str) -> Option<u8> {
    error.strip_prefix("exit code ")?.split(':').next()?.parse().ok().filter(|&code| code != 0)
}

/// What to print, or `None` if a wait ran out of time.
async fn take(lease: &Lease, activity: &Activity, args: &Args) -> Result<Option<Vec<u8>>, JobError> {
    let name = args.name.as_str();
    if let Some(duration) = args.sleep {
        return lease.sleep(name, duration).await.map(|()| Some(Vec::new()));
    }
    let Some((program, arguments)) = args.command.split_first() else {
        let data = lease.wait_for_signal::<Payload>(name, args.signal.as_deref().unwrap_or(name), args.timeout).await?;
        return Ok(data.as_ref().map(json_line));
    };
    let execute = async move |command, run: StepRun, stdin| {
        let _running = activity.command();
        execute(command, name, &run, stdin).await
    };
    let mut step = lease.step::<Payload>(name).input(&args.input);
    if args.repeatable {
        step = step.repeatable();
    }
    if let Some(line) = &args.undo {
        step = step.undo(async move |result: Payload, run| {
            let ended = execute(shell(line), run, Some(output_of(&result))).await?;
            // Our stdout is the step's value to the script.
            eprint!("{}", String::from_utf8_lossy(&ended.into_stdout()?));
            Ok(())
        });
    }
    if let Some(line) = &args.reconcile {
        step = step.reconcile(async move |run| match execute(shell(line), run, Some(Vec::new())).await? {
            Ended { code: 0, stdout, .. } => Ok(Some(Finding::Done(result_of(stdout)?))),
            Ended { code: NOTHING_THERE, .. } => Ok(Some(Finding::NotDone)),
            Ended { code: CANNOT_TELL, .. } => Ok(None),
            ended => Err(JobError::retry(format!("cannot reconcile step {name:?}: {}", ended.describe()))),
        });
    }
    let mut command = Command::new(program);
    command.args(arguments);
    let result = step.run(async |run| result_of(execute(command, run, None).await?.into_stdout()?)).await?;
    Ok(Some(output_of(&result)))
}

fn shell(line: &OsString) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(line);
    shell
}

/// Kept byte for byte.
fn result_of(stdout: Vec<u8>) -> Result<Payload, JobError> {
    let output = String::from_utf8(stdout).map_or_else(|error| Output::Bytes(error.into_bytes()), Output::Text);
    Ok(Payload::new(&output)?)
}

/// A step that was settled may hold any value.
fn output_of(result: &Payload) -> Vec<u8> {
    match result.value().kind() {
        Kind::Str(bytes) | Kind::Bin(bytes) => bytes.to_vec(),
        _ => json_line(result),
    }
}

fn json_line(value: &Payload) -> Vec<u8> {
    if value.is_null() { Vec::new() } else { (value.to_json() + "\n").into() }
}

struct Ended {
    /// As a shell gives it, so 128 and more for a signal.
    code: i32,
    stdout: Vec<u8>,
    stderr: String,
}

impl Ended {
    fn describe(&self) -> String {
        let said = self.stderr.lines().map(str::trim).rfind(|line| !line.is_empty());
        format!("exit code {}{}", self.code, said.map(|line| format!(": {line}")).unwrap_or_default())
    }

    fn into_stdout(self) -> Result<Vec<u8>, JobError> {
        match self.code {
            0 => Ok(self.stdout),
            HOPELESS | NOTHING_THERE | LATER => Err(JobError::retry(self.describe())),
            _ => Err(self.describe().into()),
        }
    }
}

async fn execute(mut command: Command, name: &str, run: &StepRun, stdin: Option<Vec<u8>>) -> Result<Ended, JobError> {
    let program = command.as_std().get_program().to_owned();
    command.env(IN_STEP, name).env("SEMEL_STEP_ATTEMPT", run.attempt.to_string());
    command.env("SEMEL_PROVIDER_KEY", &run.provider_key).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = Process::spawn(command, stdin)
        .map_err(|error| JobError::retry(format!("exit code 127: cannot start {program:?}: {error}")))?;
    let (stdout, stderr) = (capture(process.stdout()), tokio::spawn(relay(process.stderr())));
    let (stdout, status) = tokio::try_join!(stdout, process.wait())?;
    // Whoever looks into a failure must find an answer that no longer changes.
    if status.success() {
        process.release().await
    } else {
        process.kill().await
    }
    let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default());
    Ok(Ended { code, stdout, stderr: last_words(stderr, Duration::from_millis(100)).await })
}

/// Lets the command finish however much it prints, and keeps enough for the broker to see that it is too much.
async fn capture(mut stdout: Pipe) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = stdout.next().await? {
        if bytes.len() <= STEP_VALUE_BYTES {
            bytes.extend_from_slice(chunk);
        }
    }
    Ok(bytes)
}
