//! The address at which `serve` and `record` listen, and how they tell of it.

use std::io::ErrorKind;

use rollbook_replay::http::{Error, Listener};
use rollbook_report::text::Line;

use super::client::vendors::VendorSetup;
use crate::failure::{Failure, Result};
use crate::{App, sessions};

#[derive(clap::Args)]
pub(super) struct Listening {
    /// Where to listen: HOST:PORT, or a port on loopback. Port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// Also take requests that call this machine by this name
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
}

impl Listening {
    pub(super) async fn bind(&self, app: &mut App) -> Result<Listener> {
        let listener = Listener::bind(&self.listen).await?;
        if !listener.is_loopback() {
            sessions::warn(app, &format!("whoever can reach {} can use this server: it asks for no key", self.listen));
        }
        Ok(self.allow_host.iter().fold(listener, |listener, name| listener.allow_host(name)))
    }
}

/// Says that `listener` is ready. The base URL is all that goes to stdout, for a script to read.
pub(super) fn announce(app: &mut App, listener: &Listener, doing: &str, vendors: &[&VendorSetup]) {
    let origin = listener.origin();
    app.err.line(format!("{doing} until Ctrl-C. Point the client at it with one of:"));
    for setup in vendors {
        app.err.line(Line::from(format!("  {}={}", setup.url_variables[0], setup.base_url(&origin))));
    }
    app.out.line(format!("{origin}/v1"));
    app.out.flush();
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let failure = Self::new(&error);
        match error {
            Error::Trace(error) => error.into(),
            Error::Listen { cause, .. } if cause.kind() == ErrorKind::AddrInUse => {
                failure.hint("stop the program that has this port, or give --listen another; port 0 is any free one")
            }
            Error::Listen { .. } => failure.hint("give --listen an address of this machine, such as 127.0.0.1:8399"),
            Error::Upstream { .. } => failure.hint("give --upstream a base URL, such as https://api.openai.com/v1"),
            _ => failure,
        }
    }
}
