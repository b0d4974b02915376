//! Says why Linux does not let this process trace another, and what would. ptrace(2) has the rules.

use std::path::Path;
use std::{env, fs};

/// The bit of `CAP_SYS_PTRACE` in a set of capabilities.
const MAY_TRACE: u64 = 1 << 19;
/// The value of `Seccomp` for a process with a filter.
const FILTERED: &str = "2";

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Host {
    #[default]
    Machine,
    Docker,
    Kubernetes,
}

#[derive(Debug, Default, Clone, Copy)]
struct Circumstances {
    host: Host,
    /// The process that traces the VM already.
    tracer: Option<u32>,
    is_other_user: bool,
    has_capability: bool,
    has_filter: bool,
    /// Yama's `ptrace_scope`.
    scope: u8,
}

fn status(process: &str, key: &str) -> Option<String> {
    let status =
        String::from_utf8_lossy(&fs::read(format!("/proc/{process}/status")).ok()?).into_owned();
    Some(status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?.trim().into())
}

impl Circumstances {
    fn of(pid: u32) -> Self {
        let (vm, is_there) = (&pid.to_string(), |path| Path::new(path).exists());
        let capabilities =
            status("self", "CapEff").and_then(|hex| u64::from_str_radix(&hex, 16).ok());
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        Circumstances {
            host: match () {
                _ if env::var_os("KUBERNETES_SERVICE_HOST").is_some() => Host::Kubernetes,
                _ if is_there("/.dockerenv") || is_there("/run/.containerenv") => Host::Docker,
                _ => Host::Machine,
            },
            tracer: status(vm, "TracerPid")
                .and_then(|pid| pid.parse().ok())
                .filter(|&pid| pid != 0),
            is_other_user: ["Uid", "Gid"].iter().any(|key| status(vm, key) != status("self", key)),
            has_capability: capabilities.is_some_and(|set| set & MAY_TRACE != 0),
            has_filter: status("self", "Seccomp").as_deref() == Some(FILTERED),
            scope: scope.trim().parse().unwrap_or(0),
        }
    }

    fn explain(self) -> String {
        let remedy = match self.host {
            Host::Machine => "run the command with sudo",
            Host::Docker => {
                "run the command as root in a container that has --cap-add SYS_PTRACE, as `docker exec --privileged \
                 -u root` does, or with sudo on the host"
            }
            Host::Kubernetes => {
                "run the command as root with the capability SYS_PTRACE, as in `kubectl debug -it POD \
                 --target=CONTAINER --profile=general --image=IMAGE`"
            }
        };
        match self {
            Circumstances { tracer: Some(pid), .. } => {
                format!("the process {pid} traces it already, and Linux allows only one; end that debugger")
            }
            Circumstances { scope: 3.., .. } => {
                "Yama forbids all tracing on this machine until it is restarted (kernel.yama.ptrace_scope is 3)".into()
            }
            Circumstances { has_capability: true, has_filter: true, .. } => {
                "a seccomp filter may forbid ptrace here; allow it in the container's or the service's profile".into()
            }
            Circumstances { has_capability: true, .. } => {
                "a security module such as AppArmor or SELinux forbids ptrace, or the VM is outside this user \
                 namespace; run the command with sudo on the host"
                    .into()
            }
            Circumstances { is_other_user: true, .. } => {
                format!("it runs as another user or group; run the command as those, or {remedy}")
            }
            Circumstances { scope: 1, .. } => format!(
                "Yama lets a command trace only what it has started (kernel.yama.ptrace_scope is 1); start the VM \
                 with `ferrotrace profile -- COMMAND`, or {remedy}"
            ),
            Circumstances { scope: 2, .. } => {
                format!("Yama lets only an administrator trace (kernel.yama.ptrace_scope is 2); {remedy}")
            }
            _ => format!("Linux does not allow it, as the VM has privileges or ptrace is filtered; {remedy}"),
        }
    }
}

/// For a process that could not be traced.
pub fn explain_denial(pid: u32) -> String {
    Circumstances::of(pid).explain()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_for_yama_depends_on_where_the_command_runs() {
        let under_yama =
            |host| Circumstances { host, scope: 1, ..Circumstances::default() }.explain();
        assert!(under_yama(Host::Machine).ends_with("-- COMMAND`, or run the command with sudo"));
        assert!(under_yama(Host::Docker).contains("--cap-add SYS_PTRACE"));
        assert!(under_yama(Host::Kubernetes).contains("kubectl debug"));
    }

    #[test]
    fn whoever_has_the_capability_is_not_told_to_get_it() {
        let as_root = Circumstances {
            has_capability: true,
            is_other_user: true,
            scope: 2,
            ..Circumstances::default()
        };
        assert!(as_root.explain().starts_with("a security module"));
        assert!(Circumstances { scope: 3, ..as_root }.explain().contains("until it is restarted"));
        assert!(
            Circumstances { tracer: Some(7), ..as_root }
                .explain()
                .starts_with("the process 7 traces it")
        );
    }
}
