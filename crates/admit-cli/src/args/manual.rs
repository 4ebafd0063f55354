//! The man page and the manual's page of options. They are made from the command line's definition,
//! and so are its snapshots too.

use clap::CommandFactory;
use clap_mangen::Man;

use crate::args::Args;

const ENVIRONMENT: &str = "\
.SH ENVIRONMENT
.TP
.B ADMIT_DIR
The full path of the directory in which host gates are stored. It must not be empty.
.TP
.B ADMIT_REDIS
The URL of a Redis or Valkey server. If it is set, admit uses the cluster gates on that server. \
It must not be empty.
.TP
.B ADMIT_HELD
admit sets this for each job. A nested run reads it, and fails if its wait is a deadlock.
.TP
.B ADMIT_TICKET, ADMIT_WEIGHT
admit sets these to the job's ticket number and its weight. \
`admit settle` needs ADMIT_TICKET and ADMIT_HELD to find its job.
.TP
.B ADMIT_SLOTS
If the gate has slots, admit sets this to the names that the job got, \
with commas between them.
.TP
.B ADMIT_TOKEN
On a cluster gate, admit sets this to the job's fencing token, \
a number that is higher for each job.
.SH SEE ALSO
.BR flock (1)
";

fn section(render: impl FnOnce(&mut dyn std::io::Write) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    render(&mut bytes).unwrap();
    // Each section repeats the definition of an apostrophe.
    let text = String::from_utf8(bytes).unwrap();
    text.split_inclusive('\n').filter(|line| !line.contains(".ds Aq")).collect()
}

/// One page, with a part for each subcommand.
fn page() -> String {
    let command = Args::command().disable_help_subcommand(true);
    let man = Man::new(command.clone()).source("admit");
    let mut page = Vec::new();
    man.render_title(&mut page).unwrap();
    let mut page = String::from_utf8(page).unwrap();
    page += &section(|to| man.render_name_section(to));
    page += &section(|to| man.render_synopsis_section(to));
    page += &section(|to| man.render_options_section(to));
    page += ".SH SUBCOMMANDS\n";
    for action in command.get_subcommands() {
        let name = format!("admit {}", action.get_name());
        let mut action = action.clone().bin_name(&name).disable_help_flag(true);
        let usage = action.render_usage().to_string().replace("Usage: ", "").replace('-', "\\-");
        let man = Man::new(action);
        let parts = [Man::render_description_section, Man::render_options_section];
        page += &format!(".SS {usage}\n");
        for part in parts.map(|part| section(|to| part(&man, to))) {
            page.extend(part.split_once('\n').into_iter().flat_map(|(_, text)| [".PP\n", text]));
        }
    }
    for part in command.get_after_help().unwrap().to_string().split("\n\n") {
        let (title, text) = part.split_once(":\n").unwrap();
        page += &format!(".SH {}\n.nf\n{}\n.fi\n", title.to_uppercase(), text.replace('-', "\\-"));
    }
    page + ENVIRONMENT
}

/// The help of the command and of each subcommand, as Markdown.
fn options() -> String {
    let mut page = String::from(
        "# The command's options\n\n\
         <!-- `scripts/api --write` makes this page from the help texts. -->\n\n\
         [The command's reference](command.md) has the rules behind these options. \
         `--dir` and `--redis` work with every subcommand.\n",
    );
    let command = Args::command().disable_help_subcommand(true);
    let actions = command.get_subcommands().map(|action| {
        let name = format!("admit {}", action.get_name());
        (name.clone(), action.clone().bin_name(name).disable_help_flag(true))
    });
    for (name, command) in [("admit".into(), command.clone())].into_iter().chain(actions) {
        let help = command.next_line_help(true).render_help().to_string();
        page += &format!("\n## {name}\n\n```text\n{}\n```\n", help.trim_end());
    }
    page
}

#[test]
fn the_man_page_and_the_page_of_options_are_up_to_date() {
    for (path, text) in [("admit.1", page()), ("../../docs/reference/options.md", options())] {
        let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
        if std::env::var_os("ADMIT_WRITE_MANUAL").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == text, "run `scripts/api --write`");
    }
}
