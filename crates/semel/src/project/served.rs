//! `semel serve --documents`: each set of the file, as `semel run` would have it.

use std::path::Path;

use semel_documents::{BoxError, Finisher};
use semel_web::Sets;

use super::command::Command;
use super::file::{Project, Set};
use super::flags::{Settings, Step};
use crate::{exit, render};

pub(crate) fn open(path: &Path) -> Result<Sets, BoxError> {
    let project = Project::read(path)?;
    let open = |set: &Set| open_set(set).map_err(|error| project.fault_in(set, &exit::describe(&*error)));
    Ok(Sets::new(project.choose(&[])?.into_iter().map(open).collect::<Result<Vec<_>, _>>()?))
}

fn open_set(set: &Set) -> Result<semel_web::Set, BoxError> {
    // A set whose records all come as requests names no input.
    let mut stand_in = Settings::default();
    Step::Render.flags().filter(|flag| flag.name() == "rows").for_each(|flag| stand_in.set(flag, vec!["-".into()]));
    let args: render::Args = stand_in.overridden_by(&set.settings).parse(Step::Render)?;
    let mut spec = args.spec();
    if set.settings.names().all(|name| name != "rows") {
        spec.rows = Default::default();
    }
    let (mut sends, mut bundles) = (Vec::new(), Vec::new());
    for (step, table) in &set.later {
        match Command::parse(*step, &Settings::inherited_from(&set.settings).overridden_by(table))? {
            Command::Send(args) => sends.push(args.spec()),
            Command::Bundle(args) => bundles.push(args.spec()),
            Command::Render(_) => {}
        }
    }
    let (templates, finisher, pool) = (spec.templates_folder()?, Finisher::of(&spec), args.pool);
    let workshop = Box::new(move |spare, stop| pool.tools(&templates, &finisher, (spare, stop)));
    let mut served = semel_web::Set::open(set.name.clone(), spec, workshop)?;
    (served.sends, served.bundles) = (sends, bundles);
    Ok(served)
}
