//! A child process as an operation, in a host program that is not `semel`.

use std::fs::{self, File};
use std::future::ready;
use std::path::Path;
use std::time::Duration;

use semel_once::codec::Bytes;
use semel_once::command::{Command, CommandError, Signal};
use semel_once::memory::MemoryStore;
use semel_once::{Error, State};
use tempfile::TempDir;

/// Runs it as a new operation, and gives the state that it leaves too.
async fn run(command: Command) -> (Result<Vec<u8>, CommandError>, State) {
    let (store, operation) = (MemoryStore::default(), crate::operation("key", "").with_codec(Bytes));
    let result = match command.run(&store, &operation).await {
        Ok(outcome) => Ok(outcome.into_value()),
        Err(Error::Callback(error)) => Err(error),
        Err(error) => panic!("{error}"),
    };
    (result, semel_once::get(&store, &operation.id().scope, "key").await.unwrap().unwrap().state)
}

fn shell_in(folder: &TempDir, line: &str) -> Command {
    Command::shell(format!(r#"cd "$FOLDER"; {line}"#)).env("FOLDER", folder.path()).stdin("")
}

async fn eventually(holds: impl Fn() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.unwrap();
}

#[tokio::test]
async fn each_end_has_one_meaning_under_each_reading() {
    use State::{Ambiguous, Failed, Retryable};
    for (line, by_default, strictly) in [
        ("exit 1", ("Exited(1)", Retryable), ("Crashed(1)", Ambiguous)),
        ("exit 65", ("Exited(65)", Retryable), ("Refused", Failed)),
        ("exit 66", ("Exited(66)", Retryable), ("Skipped", Retryable)),
        ("exit 75", ("Exited(75)", Retryable), ("Exited(75)", Retryable)),
        ("exit 137", ("Signalled(9)", Ambiguous), ("Signalled(9)", Ambiguous)),
        ("kill -s TERM $$", ("Signalled(15)", Ambiguous), ("Signalled(15)", Ambiguous)),
    ] {
        for (command, expected) in [(Command::shell(line), by_default), (Command::shell(line).strict(), strictly)] {
            let (result, state) = run(command.stdin("")).await;
            let error = result.unwrap_err();
            assert_eq!((format!("{error:?}").as_str(), state), expected, "{line}");
            assert_eq!(error.is_unknown(), state == Ambiguous);
        }
    }
    let not_our_shell = Command::new("sh").args(["-c", "exit 137"]);
    assert!(matches!(run(not_our_shell).await, (Err(CommandError::Exited(137)), Retryable)));
    assert!(matches!(run(Command::new("./missing")).await, (Err(CommandError::NotStarted { .. }), Retryable)));
}

#[tokio::test]
async fn input_of_any_size_goes_in_and_a_tail_can_be_kept() {
    let input = Vec::from_iter((0..1_000_003_u32).map(|number| (number % 251) as u8));
    assert!(run(Command::new("cat").stdin(&*input)).await.0.unwrap() == input);
    for tail in [0, 2048] {
        assert_eq!(
            run(Command::new("cat").stdin(&*input).keep_tail(tail)).await.0.unwrap(),
            input[input.len() - tail..]
        );
    }
    assert_eq!(run(Command::shell("echo unread").stdin(input)).await.0.unwrap(), b"unread\n");
}

#[tokio::test]
async fn an_interruption_is_passed_on_or_prevents_the_start() {
    let folder = TempDir::new().unwrap();
    let line = "trap 'exit 75' TERM; : > started; while :; do sleep 0.02; done";
    let early = shell_in(&folder, line).interrupt_on(ready(Signal::Terminate));
    assert!(matches!(run(early).await, (Err(CommandError::Cancelled), State::Retryable)));
    let started = folder.path().join("started");
    assert!(!started.exists());
    let late = shell_in(&folder, line).strict().interrupt_on(async move {
        eventually(|| started.exists()).await;
        Signal::Terminate
    });
    assert!(matches!(run(late).await, (Err(CommandError::Exited(75)), State::Retryable)));
}

#[tokio::test]
async fn a_time_out_is_unknown_and_the_exit_decides_though_a_child_holds_stdout() {
    let hanging = Command::shell("sleep 600").timeout(Duration::from_millis(1));
    assert!(matches!(run(hanging).await, (Err(CommandError::TimedOut(_)), State::Ambiguous)));

    let folder = TempDir::new().unwrap();
    let line = ": > here; while [ -e here ]; do sleep 0.02; done & echo sent";
    assert_eq!(run(shell_in(&folder, line).timeout(Duration::from_secs(60))).await.0.unwrap(), b"sent\n");
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_dropped_future_ends_a_daemon_that_the_command_started() {
    let folder = TempDir::new().unwrap();
    let id = || fs::read_to_string(folder.path().join("id")).unwrap_or_default();
    let command = shell_in(&folder, "(setsid sh -c 'echo $$ > id; exec sleep 600' &); sleep 600");
    tokio::select! {
        ended = run(command) => panic!("{ended:?}"),
        () = eventually(|| id().ends_with('\n')) => {}
    }
    // A dead process has no program, even while nobody has reaped it.
    eventually(|| !Path::new("/proc").join(id().trim()).join("exe").exists()).await;
}

#[tokio::test]
async fn a_running_command_holds_no_lock_of_its_host() {
    let folder = TempDir::new().unwrap();
    let lock = || File::create(folder.path().join("lock")).unwrap();
    let held = lock();
    held.lock().unwrap();
    let unlocking = async {
        eventually(|| folder.path().join("started").exists()).await;
        drop(held);
        eventually(|| lock().try_lock().is_ok()).await;
    };
    tokio::select! {
        ended = run(shell_in(&folder, ": > started; sleep 600")) => panic!("{ended:?}"),
        () = unlocking => {}
    }
}
