//! Completion scripts, and the names of gates that they ask for.

use std::{
    ffi::OsString,
    io::{Write, stdout},
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches};
use clap_complete::Shell;

use crate::{
    args::{Args, scope::Scope},
    exit::Result,
    gates,
};

/// A script runs `admit` with this first argument, and then the words before the cursor.
pub(crate) const LIST_GATES: &str = "--complete-gates";

const BASH: &str = r#"
_admit_with_gates() {
    _admit "$@"
    local words gates
    read -ra words <<< "${COMP_LINE:0:COMP_POINT}x"
    [[ $2 == -* ]] || gates=$("$1" --complete-gates "${words[@]:1:${#words[@]}-2}" 2>/dev/null)
    [[ -z $gates ]] || mapfile -t COMPREPLY < <(compgen -W "$gates" -- "$2")
}
complete -F _admit_with_gates -o bashdefault -o default admit
"#;
const ZSH: &str = r#"_admit_gates() {
    local -a line=(${(Q)${(z):-${LBUFFER}x}})
    compadd -- ${(f)"$(admit --complete-gates ${line[${line[(i)(*/|)admit]}+1,-2]} 2>/dev/null)"}
}
"#;
const FISH: &str = "complete -c admit -n '__fish_seen_subcommand_from \
                    run hold settle status limit key pause resume drain open evict remove' \
                    -a '(admit --complete-gates (commandline -opc)[2..-1] 2>/dev/null)'\n";

pub(crate) fn script(shell: Shell) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "admit", &mut script);
    let script = String::from_utf8(script)?;
    let script = match shell {
        Shell::Bash => script + BASH,
        Shell::Fish => script + FISH,
        Shell::Zsh => {
            let with_gates = |line: &str| match line.contains(":name -- ") {
                true => line.replace(":_default'", ":_admit_gates'"),
                false if line.starts_with("_admit() {") => format!("{ZSH}\n{line}"),
                false => line.into(),
            };
            script.split_inclusive('\n').map(with_gates).collect()
        }
        _ => script,
    };
    stdout().write_all(script.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the names of the gates, if the word after `words` would be one.
pub(crate) fn list_gates(words: &[OsString]) -> Result {
    const NEXT: &str = "(next)";
    // The shell has not expanded them yet.
    let home = std::env::var("HOME").unwrap_or_default() + "/";
    let words = words.iter().map(|word| {
        let rest =
            word.to_str().and_then(|word| word.strip_prefix("~/").or(word.strip_prefix("$HOME/")));
        rest.map_or(word.clone(), |rest| (home.clone() + rest).into())
    });
    let line = ["admit".into()].into_iter().chain(words).chain([NEXT.into()]);
    let matches = Args::command().ignore_errors(true).try_get_matches_from(line)?;
    if let Some((_, action)) = matches.subcommand()
        && action
            .try_get_one::<String>("name")
            .is_ok_and(|name| name.is_some_and(|name| name == NEXT))
    {
        for name in gates::names(&Scope::from_arg_matches(action)?)? {
            writeln!(stdout(), "{name}")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
