//! The flags of an Erlang VM, and those among them that a client needs to connect to it.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The variables from which `erl` takes flags, in the order in which it does.
pub const VARIABLES: [&str; 3] = ["ERL_AFLAGS", "ERL_FLAGS", "ERL_ZFLAGS"];
/// These say how to find and reach nodes. Any other could name the controller, or start a program in it.
const FOR_CONNECTING: [&str; 10] = [
    "-proto_dist",
    "-ssl_dist_opt",
    "-ssl_dist_optfile",
    "-ssl",
    "-crypto",
    "-epmd_module",
    "-epmd_port",
    "-erl_epmd_port",
    "-pa",
    "-pz",
];
/// The same among the settings of the application `kernel`.
const KERNEL_KEYS: [&str; 6] = [
    "epmd_module",
    "erl_epmd_node_listen_port",
    "inet_dist_connect_options",
    "inetrc",
    "net_setuptime",
    "net_ticktime",
];
/// Files of arguments that name each other end here.
const MAX_NESTING: usize = 8;

/// Each flag, with the values that follow it.
#[derive(Debug, Default, Clone)]
pub struct ErlFlags(Vec<(String, Vec<String>)>);

impl ErlFlags {
    /// From a VM's command line, in which its files of arguments and its variables are spelt out.
    pub fn new(words: impl IntoIterator<Item = String>) -> Self {
        let mut flags: Vec<(String, Vec<String>)> = Vec::new();
        for word in words.into_iter().take_while(|word| word != "-extra") {
            match flags.last_mut() {
                Some((_, values)) if !word.starts_with(['-', '+']) => values.push(word),
                _ => flags.push((word, Vec::new())),
            }
        }
        ErlFlags(flags)
    }

    /// Those that the user's environment would give `erl`.
    pub fn of_environment() -> Self {
        let texts = VARIABLES.iter().filter_map(|name| env::var(name).ok());
        ErlFlags(texts.flat_map(|text| Self::of_text(&text, MAX_NESTING).0).collect())
    }

    fn of_text(text: &str, nesting: usize) -> Self {
        let spelt_out = |(flag, values): (String, Vec<String>)| match values.first() {
            Some(path) if flag == "-args_file" && nesting > 0 => {
                Self::of_text(&fs::read_to_string(path).unwrap_or_default(), nesting - 1).0
            }
            _ => vec![(flag, values)],
        };
        let flags = ErlFlags::new(shlex::Shlex::new(text));
        ErlFlags(flags.0.into_iter().flat_map(spelt_out).collect())
    }

    /// The values of each use of a flag.
    pub fn uses(&self, wanted: &str) -> impl Iterator<Item = &[String]> {
        self.0.iter().filter(move |(flag, _)| flag == wanted).map(|(_, values)| &values[..])
    }

    /// The first use of a flag with just one value.
    pub fn value(&self, flag: &str) -> Option<&str> {
        self.uses(flag).find_map(|values| if let [only] = values { Some(&**only) } else { None })
    }

    /// Adds those flags of `others` that are not here.
    pub fn or(mut self, others: &ErlFlags) -> Self {
        let is_new = |(flag, _): &&(String, _)| {
            self.uses(flag).next().is_none() || matches!(&**flag, "-kernel" | "-pa" | "-pz")
        };
        let new = Vec::from_iter(others.0.iter().filter(is_new).cloned());
        self.0.extend(new);
        self
    }

    /// The files of configuration, which can have settings of `kernel`.
    pub fn configs(&self, folder: &Path) -> Vec<PathBuf> {
        let path =
            |name: &String| folder.join(format!("{}.config", name.trim_end_matches(".config")));
        self.uses("-config").flatten().map(path).collect()
    }

    /// The words for a client. One that is told where the node listens needs no way to find that out.
    pub fn for_connecting(&self, has_address: bool) -> Vec<String> {
        let is_needed = |name: &str| !(has_address && name.contains("epmd"));
        let mut words = Vec::new();
        for (flag, values) in &self.0 {
            if flag == "-kernel" {
                let is_wanted =
                    |pair: &&[String]| KERNEL_KEYS.contains(&&*pair[0]) && is_needed(&pair[0]);
                let pairs = values.chunks_exact(2).filter(is_wanted);
                words.extend(pairs.flat_map(|pair| [flag, &pair[0], &pair[1]]).cloned());
            } else if FOR_CONNECTING.contains(&&**flag)
                && is_needed(flag)
                // With two of these, a VM takes neither.
                && !(flag == "-proto_dist" && words.contains(flag))
            {
                words.extend([flag].into_iter().chain(values).cloned());
            }
        }
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_flags_for_connecting_are_passed_on() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines = "## The node's name\r\n-name app@host\n+K true\n-proto_dist inet_tls # over TLS\n\
            -kernel logger_level none net_ticktime 120\n-setcookie s3cret\n-erl_epmd_port 9000\n";
        fs::write(&file, lines).unwrap();
        let text = format!("-s app -args_file {} -proto_dist inet_tls", file.path().display());
        let flags = ErlFlags::of_text(&text, 1);
        assert_eq!(flags.value("-name"), Some("app@host"));
        let words = "-proto_dist inet_tls -kernel net_ticktime 120";
        assert_eq!(flags.for_connecting(true).join(" "), words);
        assert_eq!(flags.for_connecting(false).join(" "), format!("{words} -erl_epmd_port 9000"));
    }
}
