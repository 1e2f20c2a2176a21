//! The worker processes: their flags, and the hidden command that each of them runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use semel_documents::Finisher;
use semel_stream::SharedFiles;
use semel_stream::engine::{ConcurrentEngine, PoolOptions, ProcessPool, serve_pool_with};
use semel_stream::run::BoxError;
use semel_typst::TypstRenderer;
use semel_web::Tools;

use crate::{duration, exit};

/// Gives a worker its `Finisher` as JSON. Arguments would show its commands to every user of the machine.
const FINISHER_VARIABLE: &str = "SEMEL_POOL_FINISHER";

#[derive(clap::Args)]
#[command(next_help_heading = "Workers")]
pub(crate) struct PoolArgs {
    /// How many documents to render at once [default: one for each core]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// How long one document may take; it gets three attempts
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration::parse)]
    timeout: Duration,
    /// How much memory one worker may allocate, in MiB
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = clap::value_parser!(u32).range(128..))]
    max_memory: u32,
    /// A folder of fonts, besides `fonts` beside the template; may be repeated
    #[arg(long = "font-path", value_name = "DIR")]
    font_paths: Vec<PathBuf>,
    /// What the renderer and every worker read. A process has one folder of templates.
    #[arg(skip)]
    snapshot: OnceLock<Arc<dyn SharedFiles>>,
}

fn renderer(templates: &Path, font_paths: &[PathBuf]) -> TypstRenderer {
    TypstRenderer::new(templates, font_paths.into()).with_tabs_as_spaces()
}

impl PoolArgs {
    pub(crate) fn renderer(&self, templates: &Path) -> TypstRenderer {
        renderer(templates, &self.font_paths).pinned_to(self.snapshot(templates))
    }

    fn snapshot(&self, templates: &Path) -> Arc<dyn SharedFiles> {
        self.snapshot.get_or_init(|| renderer(templates, &self.font_paths).snapshot()).clone()
    }

    pub(crate) fn engine(
        &self,
        templates: &Path,
        finisher: &Finisher,
        stop: Arc<AtomicBool>,
    ) -> Result<ConcurrentEngine<ProcessPool>, BoxError> {
        let folders = [templates].into_iter().chain(self.font_paths.iter().map(PathBuf::as_path));
        let arguments = [OsString::from("pool-worker"), "--".into()].into_iter().chain(folders.map(OsString::from));
        let mut options = PoolOptions::new(std::env::current_exe()?, arguments);
        options.variables.push((FINISHER_VARIABLE.into(), serde_json::to_string(finisher)?.into()));
        options.workers = self.jobs.map_or(options.workers, usize::from);
        options.timeout = Some(self.timeout);
        options.memory_limit_bytes = Some(u64::from(self.max_memory) << 20);
        options.stop = stop;
        options.files = Some(self.snapshot(templates));
        Ok(ConcurrentEngine::new(ProcessPool::new(options)?))
    }

    /// For a server, with a version of the templates of their own and `spare` more workers.
    pub(crate) fn tools(
        &self,
        templates: &Path,
        finisher: &Finisher,
        (spare, stop): (usize, Arc<AtomicBool>),
    ) -> Result<Tools, BoxError> {
        let workers =
            self.jobs.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from);
        let jobs = Some((workers + spare).try_into()?);
        let own = Self { jobs, font_paths: self.font_paths.clone(), snapshot: OnceLock::new(), ..*self };
        let renderer = Box::new(finisher.around(own.renderer(templates)));
        Ok(Tools { renderer, engine: Box::new(own.engine(templates, finisher, stop)?), workers, limits: self.limits() })
    }

    /// The limits decide which records are rejected, so a run with others does not take over a checkpoint.
    pub(crate) fn limits(&self) -> String {
        format!("{:?} {}", self.timeout, self.max_memory)
    }
}

/// One process of the pool that `render` and `render-worker` start
#[derive(clap::Args)]
#[command(hide = true)]
pub(crate) struct WorkerArgs {
    templates: PathBuf,
    font_paths: Vec<PathBuf>,
}

pub(crate) fn serve(args: WorkerArgs) -> exit::Outcome {
    let renderer = renderer(&args.templates, &args.font_paths);
    let finisher: Finisher =
        std::env::var(FINISHER_VARIABLE).map_or(Ok(Finisher::default()), |json| serde_json::from_str(&json))?;
    serve_pool_with(|snapshot| match snapshot {
        Some(snapshot) => finisher.around(renderer.pinned_to(snapshot)),
        None => finisher.around(renderer),
    })?;
    Ok(ExitCode::SUCCESS)
}
