//! `ferrotrace profile --push`: sends a node's CPU profiles to Pyroscope, from here.

use std::time::{Duration, Instant};
use std::{env, error};

use anyhow::{Context, Error, Result, ensure};
use ferrotrace_push::{Answer, Outbox, Profiles, Upload};
use ferrotrace_text::units::count;
use ureq::Agent;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use super::feed::{Feed, Order};
use super::options;
use crate::terminal::warn;

const TIMEOUT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(100);
/// Unlike a flag, it is in no list of processes.
const HEADERS_VARIABLE: &str = "FERROTRACE_PUSH_HEADERS";

#[derive(clap::Args)]
#[command(next_help_heading = "Pyroscope")]
pub struct Push {
    /// Send CPU profiles to the Pyroscope server with this root until stopped, and print nothing
    #[arg(long = "push", id = "push", value_name = "URL", requires = "service", conflicts_with_all = ["command", "output", "json"])]
    pub url: Option<String>,
    /// The name under which they are kept
    #[arg(long, value_name = "NAME", requires = "push")]
    service: Option<String>,
    /// A label, such as region=eu. Can be repeated
    #[arg(long, value_name = "NAME=VALUE", requires = "push")]
    label: Vec<String>,
    /// A header, such as 'X-Scope-OrgID: shop'. Can be repeated. Put secret ones in $FERROTRACE_PUSH_HEADERS, one in each line
    #[arg(long, value_name = "HEADER", requires = "push")]
    header: Vec<String>,
    /// The time that each profile covers
    #[arg(long, value_name = "DURATION", default_value = "15s", requires = "push", value_parser = options::milliseconds)]
    interval: i64,
}

/// No error here has any part of the URL or of a header, as those may be secret.
struct Server {
    agent: Agent,
    root: String,
    headers: HeaderMap,
}

fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}

impl Server {
    fn new(url: &str, headers: &[String]) -> Result<Self> {
        let root = url.trim().trim_end_matches('/').to_string();
        let is_root =
            |url: Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none();
        ensure!(
            root.parse().is_ok_and(is_root),
            "--push takes a server's root, such as https://pyroscope.example:4040"
        );
        let secret = env::var(HEADERS_VARIABLE).unwrap_or_default();
        let lines = headers
            .iter()
            .map(String::as_str)
            .chain(secret.lines())
            .filter(|line| !line.trim().is_empty());
        let headers = Option::from_iter(lines.map(header))
            .context("a header is a name, a colon and a value")?;
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0);
        Ok(Server { agent: config.build().into(), root, headers })
    }

    fn send(&self, Upload { target, body }: Upload) -> Answer {
        let mut request = self
            .agent
            .post(format!("{}{target}", self.root))
            .content_type("application/octet-stream");
        request.headers_mut().into_iter().for_each(|headers| headers.extend(self.headers.clone()));
        let why =
            |error: &dyn error::Error| Answer::None(format!("the connection has failed ({error})"));
        match request.send(body) {
            Ok(response) => Answer::Status(response.status().as_u16()),
            Err(ureq::Error::Timeout(_)) => {
                Answer::None("it has not answered in 10 seconds".into())
            }
            Err(ureq::Error::Io(error)) => why(&error),
            Err(ureq::Error::Rustls(error)) => why(&error),
            Err(ureq::Error::HostNotFound) => Answer::None("its host is not known".into()),
            Err(_) => Answer::None("the request has failed".into()),
        }
    }

    /// Sends all that is due.
    fn work_off(&self, outbox: &mut Outbox) {
        while let Some(upload) = outbox.next(Instant::now()) {
            outbox
                .answered(self.send(upload), Instant::now())
                .iter()
                .for_each(|warning| warn(warning));
        }
    }
}

impl Push {
    /// It fails if the server has taken none of the profiles.
    pub fn run(&self, url: &str, order: Order, max_time: Duration) -> Result<()> {
        let label = |text: &String| {
            text.split_once('=').map(|(name, value)| (name.trim().into(), value.into()))
        };
        let labels = Option::<Vec<_>>::from_iter(self.label.iter().map(label))
            .context("a label is written as region=eu")?;
        let mut profiles = Profiles::new(self.service.as_deref().unwrap_or_default(), labels)
            .map_err(Error::msg)?;
        let (server, mut outbox) = (Server::new(url, &self.header)?, Outbox::default());
        let interval = Duration::from_millis(self.interval as u64);
        Feed::run(order, |feed| {
            warn("pushing; Ctrl-C stops");
            let (start, mut taken_at, mut trouble) = (Instant::now(), Instant::now(), None);
            while feed.wait(TICK) && start.elapsed() < max_time {
                let mut state = feed.state();
                let mut said = std::mem::take(&mut state.notices);
                let has_changed = std::mem::replace(&mut trouble, state.trouble.clone()) != trouble;
                said.extend(
                    trouble
                        .iter()
                        .filter(|_| has_changed)
                        .map(|why| format!("waiting for the node to come back: {why}")),
                );
                if taken_at.elapsed() >= interval || has_changed {
                    taken_at = Instant::now();
                    profiles
                        .take(&mut state.window)
                        .into_iter()
                        .for_each(|upload| outbox.add(upload));
                }
                drop(state);
                said.iter().for_each(|text| warn(text));
                server.work_off(&mut outbox);
            }
            feed.stop();
            profiles
                .take(&mut feed.state().window)
                .into_iter()
                .for_each(|upload| outbox.add(upload));
            server.work_off(&mut outbox);
            Ok(())
        })?;
        let lost = outbox.dropped + outbox.unsent();
        let summary = format!("pushed {}, and dropped {lost}", count(outbox.sent, "profile"));
        ensure!(outbox.sent > 0 || lost == 0, summary);
        warn(&summary);
        Ok(())
    }
}
