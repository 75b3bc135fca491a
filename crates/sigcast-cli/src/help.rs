//! What the parser says beside its flags: examples, hints for renamed flags, manual pages and
//! completions.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::error::{ContextKind, ContextValue};
use clap::{Args, Command};
use clap_complete::Shell;

/// A flag that release 0.1.0 had in a subcommand, with a meaning that it has nowhere else.
struct Renamed {
    subcommand: &'static str,
    flag: &'static str,
    hint: &'static str,
}

const RENAMED: [Renamed; 8] = {
    const fn renamed(subcommand: &'static str, flag: &'static str, hint: &'static str) -> Renamed {
        Renamed { subcommand, flag, hint }
    }
    [
        renamed("revoke", "--period", "the first revoked period is --from-period"),
        renamed("sign", "--window", "the width of an eFFS signer's tables is --effs-window"),
        renamed("plan effs", "--window", "the width of an eFFS signer's tables is --effs-window"),
        renamed("plan forward", "--rate", "the rate of the transfer's link is --link-rate"),
        renamed("group tunnel", "--trust", "a group whose packets are accepted is --group"),
        renamed("group tunnel", "--mtu", "a tunnel has two MTUs, --device-mtu and --path-mtu"),
        renamed("bench", "--peer", "the server to compare with is --baseline-server"),
        renamed("bench", "--peer-key", "that server's key is --baseline-key"),
    ]
};

/// Names the new flag, since the parser would only guess from the spelling.
pub fn hint_at_new_name(mut error: clap::Error) -> clap::Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (flag, usage) = (context(ContextKind::InvalidArg), context(ContextKind::Usage));
    let is_meant = |old: &&Renamed| {
        let after_program = usage.split_whitespace().skip(2);
        old.flag == flag && old.subcommand.split(' ').zip(after_program).all(|(a, b)| a == b)
    };
    if let Some(old) = RENAMED.iter().find(is_meant) {
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![old.hint.into()]));
    }
    error
}

/// The parser repeats a wrong argument, which may be a URL with a password.
pub fn hide_credentials(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand]
    {
        if let Some(ContextValue::String(given)) = error.get(kind) {
            let hidden = sigcast_io::console::without_credentials(given);
            if hidden != *given {
                error.remove(ContextKind::Suggested);
                error.insert(kind, ContextValue::String(hidden));
            }
        }
    }
    error
}

/// Ends the help of each subcommand with its section of `examples.txt`, which a line such as
/// `[group tunnel]` opens. The section `[]` is the program's own.
pub fn with_examples(program: Command) -> Command {
    let sections = include_str!("examples.txt").split("\n[").filter_map(|it| it.split_once("]\n"));
    sections.fold(program, |program, (path, examples)| {
        append_examples(program, path.trim_start_matches('['), examples.trim_end())
    })
}

fn append_examples(command: Command, path: &str, examples: &str) -> Command {
    if path.is_empty() {
        let before = command.get_after_help().map(|text| format!("{text}\n\n"));
        return command.after_help(format!("{}Examples:\n{examples}", before.unwrap_or_default()));
    }
    let (name, rest) = path.split_once(' ').unwrap_or((path, ""));
    // `mut_subcommand` would move the subcommand to the end of the list.
    command.mut_subcommands(|child| match child.get_name() == name {
        true => append_examples(child, rest, examples),
        false => child,
    })
}

#[derive(Args)]
pub struct Man {
    /// The directory in which to write sigcast.1 and a page for each subcommand
    directory: PathBuf,
}

#[derive(Args)]
pub struct Completions {
    /// The shell whose script to print
    shell: Shell,
}

impl Man {
    pub fn run(self, program: Command) -> Result<()> {
        std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(program, &self.directory))
            .with_context(|| format!("cannot write to {}", self.directory.display()))
    }
}

impl Completions {
    pub fn run(self, mut program: Command) -> Result<()> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "sigcast", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::parser;

    /// The flags whose values have more than one name, and why they still mean one thing.
    const MANY_VALUE_NAMES: [(&str, &str); 3] = [
        ("detached", "plan and simulate choose the same mode, but open no endpoint for it"),
        ("identity", "the member gives the secret half of the key, and others the public half"),
        ("key", "the value's name shows which kind of key the subcommand works with"),
    ];

    /// The program and every subcommand, each with its words after `sigcast`.
    fn all_commands() -> Vec<(String, Command)> {
        let mut all = vec![(String::new(), parser())];
        let mut next = 0;
        while let Some((path, command)) = all.get(next).cloned() {
            let with_path = |child: &Command| {
                (format!("{path} {}", child.get_name()).trim().to_owned(), child.clone())
            };
            all.extend(command.get_subcommands().map(with_path));
            next += 1;
        }
        all
    }

    #[test]
    fn the_definitions_of_all_arguments_agree() {
        parser().debug_assert();
    }

    #[test]
    fn a_flag_has_one_value_name_unless_it_is_listed() {
        let mut names = BTreeMap::<_, BTreeSet<_>>::new();
        for (_, command) in all_commands() {
            for flag in command.get_arguments() {
                let value = flag.get_value_names().filter(|_| flag.get_action().takes_values());
                let aliases = flag.get_all_aliases().into_iter().flatten();
                for long in aliases.chain(flag.get_long()) {
                    names.entry(long.to_owned()).or_default().insert(value.map(<[_]>::to_vec));
                }
            }
        }
        names.retain(|_, values| values.len() > 1);
        let listed = MANY_VALUE_NAMES.map(|(flag, _)| flag);
        assert_eq!(Vec::from_iter(names.keys()), listed, "{names:#?}");
    }

    #[test]
    fn a_renamed_flag_is_refused_with_its_new_name() {
        for Renamed { subcommand, flag, hint } in RENAMED {
            for ending in [" 1400", "=1400"] {
                let line = format!("sigcast {subcommand} {flag}{ending}");
                let error = parser().try_get_matches_from(line.split(' ')).unwrap_err();
                let error = hint_at_new_name(error);
                assert_eq!(error.exit_code(), 2);
                assert!(error.to_string().contains(hint), "{line}: {error}");
            }
        }
        let elsewhere = parser().try_get_matches_from(["sigcast", "verify", "--mtu", "1400"]);
        assert!(!hint_at_new_name(elsewhere.unwrap_err()).to_string().contains("tunnel"));
    }

    #[test]
    fn the_help_of_each_subcommand_ends_with_examples_that_parse() {
        for (path, mut command) in all_commands() {
            // A list of subcommands needs none, and only the systemd units run `unit`.
            if command.has_subcommands() && !path.is_empty() || path.starts_with("unit") {
                continue;
            }
            let help = command.render_help().to_string().replace("\\\n", "");
            let (_, examples) = help.split_once("\nExamples:\n").expect(&path);
            let lines = examples.lines().map(str::trim);
            let mut shows_itself = false;
            for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
                // What feeds a pipe, or takes the output, is the shell's business.
                let own = line.rsplit(" | ").next().and_then(|end| end.split(" > ").next());
                let words = own.unwrap().split_whitespace().map(|word| word.trim_matches('\''));
                assert_eq!(words.clone().next(), Some("sigcast"), "{line}");
                parser().try_get_matches_from(words).unwrap_or_else(|why| panic!("{line}\n{why}"));
                shows_itself |= line.contains(&format!("sigcast {path}"));
            }
            assert!(shows_itself, "{path}");
        }
    }
}
