//! The one line that lets a node join: `berth-join-VERSION.BODY`, where the body ends in a
//! checksum.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use berth_core::model::Name;
use berth_core::state::join_token_id;
use serde::{Deserialize, Serialize};

use super::{hash_token, sha256};

const PREFIX: &str = "berth-join-";
const VERSION: u32 = 1;
const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinToken {
    pub servers: Vec<SocketAddr>,
    /// The SHA-256 of the cluster's CA certificate.
    pub ca_fingerprint: [u8; 32],
    pub secret: String,
}

/// Why a join token was refused. No message repeats the token, which may be almost right and so
/// still secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidJoinToken {
    #[error("this is not a join token: `berth token create` prints one, which starts {PREFIX}")]
    NotAToken,
    #[error("the join token has version {0}, and this berth knows only version {VERSION}")]
    UnknownVersion(u32),
    #[error("the join token is truncated or mistyped: copy the whole line again")]
    Damaged,
}

impl JoinToken {
    /// Returns the id by which the token is listed and revoked.
    pub fn id(&self) -> Name {
        join_token_id(hash_token(&self.secret))
    }
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut body = postcard::to_stdvec(self).expect("a Vec takes any record");
        body.extend_from_slice(&sha256(&body)[..CHECKSUM_BYTES]);
        write!(f, "{PREFIX}{VERSION}.{}", URL_SAFE_NO_PAD.encode(body))
    }
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinToken").field("servers", &self.servers).finish_non_exhaustive()
    }
}

impl FromStr for JoinToken {
    type Err = InvalidJoinToken;

    fn from_str(text: &str) -> Result<Self, InvalidJoinToken> {
        use crate::identity::token::InvalidJoinToken::{Damaged, NotAToken, UnknownVersion};

        let text = text.trim_start_matches('\u{feff}').trim();
        let (version, body) =
            text.strip_prefix(PREFIX).ok_or(NotAToken)?.split_once('.').ok_or(Damaged)?;
        match version.parse().map_err(|_| Damaged)? {
            VERSION => {}
            other => return Err(UnknownVersion(other)),
        }
        let body = URL_SAFE_NO_PAD.decode(body).map_err(|_| Damaged)?;
        let (fields, checksum) = body.split_last_chunk::<CHECKSUM_BYTES>().ok_or(Damaged)?;
        if !sha256(fields).starts_with(checksum) {
            return Err(Damaged);
        }
        postcard::from_bytes(fields).map_err(|_| Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> JoinToken {
        let servers = vec!["10.0.0.1:7400".parse().unwrap(), "[fd00::2]:7400".parse().unwrap()];
        JoinToken { servers, ca_fingerprint: [9; 32], secret: "hush".into() }
    }

    #[test]
    fn a_token_survives_the_white_space_of_a_paste() {
        assert_eq!(format!("\u{feff}  {}\r\n", token()).parse(), Ok(token()));
    }

    #[test]
    fn every_truncation_and_every_wrong_character_is_noticed() {
        let line = token().to_string();
        for at in line.find('.').unwrap() + 1..line.len() {
            let wrong = if &line[at..=at] == "A" { "B" } else { "A" };
            let mistyped = format!("{}{wrong}{}", &line[..at], &line[at + 1..]);
            assert_eq!(mistyped.parse::<JoinToken>(), Err(InvalidJoinToken::Damaged));
            assert_eq!(line[..at].parse::<JoinToken>(), Err(InvalidJoinToken::Damaged));
        }
    }

    #[test]
    fn a_newer_token_and_other_text_are_refused_by_name() {
        let parse = str::parse::<JoinToken>;
        assert_eq!(parse("berth-join-2.abc"), Err(InvalidJoinToken::UnknownVersion(2)));
        assert_eq!(parse("hunter2"), Err(InvalidJoinToken::NotAToken));
    }

    #[test]
    fn a_released_token_is_read_and_printed_as_it_was() {
        for line in include_str!("../../../../fixtures/formats/join-token.txt").lines() {
            assert_eq!(line.parse::<JoinToken>().unwrap().to_string(), line);
        }
    }

    #[test]
    fn debug_output_hides_the_secret() {
        assert!(!format!("{:?}", token()).contains("hush"));
    }
}
