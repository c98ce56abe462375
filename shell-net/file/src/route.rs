//! The keys of a port that say what traffic reaches it, and how.

use berth_core::model::spec::{
    Expose, InvalidRoute, IpRequest, Protocol, ProxyTerms, RetryCase, Route,
};
use serde_json::json;

use super::field::{Field, Read};
use super::spell::{Table, beyond, set_keys, size};
use crate::units::{format_duration, parse_size};

/// All but `protocol`, which a container's port may have without a route.
pub(super) const KEYS: [&str; 11] = [
    "hostnames",
    "expose",
    "ip",
    "certificate",
    "read_timeout",
    "send_timeout",
    "max_body",
    "tries",
    "retry_for",
    "retry_on",
    "proxy_protocol",
];
const IP: &[&str] = &["port", "pool", "sharing_key"];
const RETRY_CASES: [(&str, RetryCase); 2] =
    [("error", RetryCase::Error), ("timeout", RetryCase::Timeout)];

/// `None` if nothing leads to the port.
pub(super) fn read(port: &Field) -> Read<Option<Route>> {
    let mut route = Route::default();
    port.set("hostnames", &mut route.hostnames, |field| {
        field.items()?.map(|item| item.name()).collect()
    })?;
    port.set("expose", &mut route.expose, |field| match field.flag() {
        Ok(flag) => Ok(flag.then_some(Expose::AnyPort)),
        Err(_) => field
            .port_number()
            .map(|port| Some(Expose::Port(port)))
            .map_err(|_| field.refuse(InvalidRoute::Expose)),
    })?;
    port.set("ip", &mut route.ip, |field| ip(field).map(Some))?;
    route.protocol = if route.hostnames.is_empty() { Protocol::Tcp } else { Protocol::Http };
    port.set("protocol", &mut route.protocol, Field::variant)?;
    port.set("certificate", &mut route.certificate, |field| field.name().map(Some))?;
    let terms = &mut route.terms;
    port.set("read_timeout", &mut terms.read_timeout, Field::duration)?;
    port.set("send_timeout", &mut terms.send_timeout, Field::duration)?;
    port.set("max_body", &mut terms.max_body, |field| field.amount(parse_size))?;
    port.set("tries", &mut terms.tries, |field| field.count(u32::MAX))?;
    port.set("retry_for", &mut terms.retry_for, |field| field.duration().map(Some))?;
    port.set("retry_on", &mut terms.retry_on, |field| match field.value == "off" {
        true => Ok(Default::default()),
        false => field.items()?.map(|item| retry_case(&item)).collect(),
    })?;
    port.set("proxy_protocol", &mut terms.proxy_protocol, Field::flag)?;
    if KEYS[..3].iter().all(|key| port.get(key).is_none()) {
        port.forbid(&KEYS, "this is for a port with `hostnames`, `expose` or `ip`")?;
    }
    Ok((!route.is_idle()).then_some(route))
}

pub(super) fn spell(
    Route { protocol, hostnames, certificate, expose, ip, terms }: &Route,
) -> Table {
    let expose = expose.map(|expose| match expose {
        Expose::AnyPort => json!(true),
        Expose::Port(port) => json!(port),
    });
    let ip = ip.as_ref().map(|IpRequest { pool, port, sharing_key }| {
        set_keys(json!({ "port": port, "pool": pool, "sharing_key": sharing_key }))
    });
    let mut table = set_keys(json!({
        "protocol": <&str>::from(protocol),
        "hostnames": hostnames,
        "certificate": certificate,
        "expose": expose,
        "ip": ip,
    }));
    table.extend(beyond(spell_terms(terms), &spell_terms(&ProxyTerms::default())));
    table
}

/// The key to which a refusal belongs.
pub(super) fn culprit(cause: &InvalidRoute) -> &str {
    match cause {
        InvalidRoute::Idle | InvalidRoute::RepeatedHostname(_) | InvalidRoute::TooManyHostnames => {
            "hostnames"
        }
        InvalidRoute::HostnamesNeedProtocol => "protocol",
        InvalidRoute::CertificateWithoutHostnames => "certificate",
        InvalidRoute::Expose => "expose",
        InvalidRoute::IpPort => "ip",
        InvalidRoute::Timeout(key) => key,
        InvalidRoute::Tries => "tries",
        InvalidRoute::RetryStatus => "retry_on",
        InvalidRoute::ProxyProtocol => "proxy_protocol",
    }
}

fn ip(field: &Field) -> Read<IpRequest> {
    field.check_keys(IP)?;
    let name = |key| field.get(key).map(|it| it.name()).transpose();
    Ok(IpRequest {
        pool: name("pool")?,
        port: field.require("port")?.port_number()?,
        sharing_key: name("sharing_key")?,
    })
}

fn retry_case(item: &Field) -> Read<RetryCase> {
    let case = item.port_number().map(RetryCase::Status).or_else(|_| item.choice(&RETRY_CASES));
    case.map_err(|_| item.refuse("expected \"error\", \"timeout\" or a status such as 503"))
}

fn spell_terms(terms: &ProxyTerms) -> Table {
    let ProxyTerms {
        read_timeout,
        send_timeout,
        max_body,
        tries,
        retry_for,
        retry_on,
        proxy_protocol,
    } = terms;
    let case = |case: &RetryCase| match case {
        RetryCase::Error => json!("error"),
        RetryCase::Timeout => json!("timeout"),
        RetryCase::Status(status) => json!(status),
    };
    let retry_on =
        if retry_on.is_empty() { json!("off") } else { retry_on.iter().map(case).collect() };
    set_keys(json!({
        "read_timeout": format_duration(*read_timeout),
        "send_timeout": format_duration(*send_timeout),
        "max_body": size(*max_body).unwrap_or("0B".to_owned()),
        "tries": tries,
        "retry_for": retry_for.map(format_duration),
        "retry_on": retry_on,
        "proxy_protocol": proxy_protocol,
    }))
}
