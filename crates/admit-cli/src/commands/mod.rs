//! The subcommands, one in each file.

pub(crate) mod completions;
mod drain;
mod evict;
mod hold;
mod key;
mod limit;
mod man;
mod open;
mod pause;
mod remove;
mod resume;
mod run;
mod settle;
mod status;

use self::status::Form;
use crate::{
    args::{Action, Args, Run},
    exit::Result,
    output::messages,
};

pub(crate) fn execute(Args { scope, action }: Args) -> Result {
    if let Action::Run(Run { request, .. }) | Action::Hold(request) = &action {
        messages::set_quiet(request.quiet);
    }
    if !matches!(action, Action::Completions { .. } | Action::Man | Action::Status { .. }) {
        scope.check()?;
    }
    match action {
        Action::Run(options) => run::run(&scope, options),
        Action::Hold(options) => hold::hold(&scope, &options),
        Action::Settle(options) => settle::settle(&scope, &options),
        Action::Status { name, json, prometheus, watch } => {
            let form = json.then_some(Form::Json).or(prometheus.then_some(Form::Prometheus));
            status::show(&scope, name.as_deref(), form.unwrap_or(Form::Text), watch)
        }
        Action::Limit(options) => limit::limit(&scope, &options),
        Action::Key(options) => key::key(&scope, options),
        Action::Pause { name, length, key } => pause::pause(&scope, &name, key, length),
        Action::Resume { name, key } => resume::resume(&scope, &name, key),
        Action::Drain { name, timeout } => drain::drain(&scope, &name, timeout),
        Action::Open { name } => open::open(&scope, &name),
        Action::Evict { name, ticket, force } => evict::evict(&scope, &name, ticket, force),
        Action::Remove { name } => remove::remove(&scope, &name),
        Action::Man => man::man(),
        Action::Completions { shell } => completions::script(shell),
    }
}
