//! The form of the node's own log.

use std::io::{self, IsTerminal};

use berth_base::log::Flush;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogFormat {
    pub fn install(self) -> Flush {
        let (writer, flush) = berth_base::log::to_standard_error();
        let log = tracing_subscriber::fmt()
            .with_writer(writer)
            .with_target(false)
            // Reporting a closed standard error on standard error would panic.
            .log_internal_errors(false);
        match self {
            Self::Text => {
                log.with_ansi(io::stderr().is_terminal()).fmt_fields(message_only()).init()
            }
            Self::Json => log.json().flatten_event(true).init(),
        }
        flush
    }
}

/// Formats only an event's message. The other fields repeat it for programs.
fn message_only() -> impl for<'a> tracing_subscriber::fmt::FormatFields<'a> {
    tracing_subscriber::fmt::format::debug_fn(|writer, field, value| match field.name() {
        "message" => writer.write_str(&crate::output::printable(&format!("{value:?}"))),
        _ => Ok(()),
    })
}
