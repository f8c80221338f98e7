//! Lets flags stand before the command, as kubectl does.
//!
//! They are moved behind it, and so mean whatever they mean to that command: `-n` is the namespace
//! to look at for `quota`, and the operator's own for `rbac`.

use std::ffi::OsString;

use clap::{Arg, Command};

/// `arguments` begins with the program. What has no command is left as it is, for clap to explain.
pub(super) fn with_command_first(root: &Command, mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut command = root;
    let mut front = 1;
    while let Some((position, found)) = next_command(root, command, &arguments, front) {
        arguments[front..=position].rotate_right(1);
        command = found;
        front += 1;
    }
    arguments
}

/// The first word from `start` on that is neither a flag nor its value, if that names a subcommand.
fn next_command<'a>(
    root: &Command,
    command: &'a Command,
    arguments: &[OsString],
    start: usize,
) -> Option<(usize, &'a Command)> {
    let mut position = start;
    loop {
        let word = arguments.get(position)?.to_string_lossy();
        if !word.starts_with('-') {
            return Some((position, command.find_subcommand(&*word)?));
        }
        let next = arguments.get(position + 1)?;
        let is_command = command.find_subcommand(next).is_some();
        let has_value = last_flag(root, &word).is_some_and(|flag| {
            let is_optional = flag
                .get_num_args()
                .is_some_and(|count| count.min_values() == 0);
            let is_flag = next.as_encoded_bytes().starts_with(b"-");
            flag.get_action().takes_values() && !(is_optional && (is_command || is_flag))
        });
        position += if has_value { 2 } else { 1 };
    }
}

/// The flag that ends a word, as `-n` ends `-An`. `None` if the word ends in a value, as `-ojson` does.
fn last_flag<'a>(root: &'a Command, word: &str) -> Option<&'a Arg> {
    if word.starts_with("--") {
        return flag_named(root, word);
    }
    let letters = word.strip_prefix('-')?.chars();
    let mut flags = letters.map(|letter| flag_named(root, &format!("-{letter}")));
    let last = flags.next_back()??;
    let is_switch = |flag: &Arg| !flag.get_action().takes_values();
    flags
        .all(|flag| flag.is_some_and(is_switch))
        .then_some(last)
}

/// The flag of any command that is spelt just so, with no value joined to it.
fn flag_named<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let is_spelt = |flag: &&Arg| {
        flag.get_long()
            .is_some_and(|long| word == format!("--{long}"))
            || flag
                .get_short()
                .is_some_and(|short| word == format!("-{short}"))
    };
    let mut below = command.get_subcommands();
    let own = command.get_arguments().find(is_spelt);
    own.or_else(|| below.find_map(|command| flag_named(command, word)))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::operator::cli::entry::Cli;

    #[test]
    fn flags_go_behind_the_command_with_their_values() {
        for (typed, meant) in [
            ("-n shop quota small", "quota -n shop small"),
            ("-Al a=b owner pods", "owner -Al a=b pods"),
            ("-nmain quota", "quota -nmain"),
            ("-n quota quota", "quota -n quota"),
            (
                "-A -ojson --context=owner blocked",
                "blocked -A -ojson --context=owner",
            ),
            (
                "-o json rule -f r.yaml test x",
                "rule test -o json -f r.yaml x",
            ),
            ("--leader-elect run", "run --leader-elect"),
            ("--leader-elect false run", "run --leader-elect false"),
            ("owner -n shop pods quota", "owner -n shop pods quota"),
            ("-n shop", "-n shop"),
            ("-n shop qota", "-n shop qota"),
            ("", ""),
        ] {
            let words = |line: &str| {
                let words = ["watchkeeper"].into_iter().chain(line.split_whitespace());
                Vec::from_iter(words.map(OsString::from))
            };
            assert_eq!(
                with_command_first(&Cli::command(), words(typed)),
                words(meant)
            );
        }
    }
}
