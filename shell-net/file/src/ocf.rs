//! The keys of an OCF agent, whose actions become a script's commands, check and hooks.

use berth_core::model::spec::{DEFAULT_OCF_ROOT, Hook, Ocf, Resource};

use super::field::{Field, Read};

pub(super) const KEYS: &[&str] = &["ocf", "params", "promotable", "ocf_root"];

pub(super) fn read(table: &Field) -> Read<Ocf> {
    let field = table.require("ocf")?;
    let text = field.text()?;
    // Pacemaker's spelling has the standard first.
    let (provider, agent) = match text.split(':').collect::<Vec<_>>()[..] {
        [provider, agent] | ["ocf", provider, agent] => (provider.to_owned(), agent.to_owned()),
        _ => return Err(field.refuse(berth_core::model::spec::InvalidResource::Agent)),
    };
    let root = DEFAULT_OCF_ROOT.to_owned();
    let mut ocf = Ocf { root, provider, agent, params: Default::default(), promotable: false };
    table
        .set("ocf_root", &mut ocf.root, |root| Ok(root.text()?.trim_end_matches('/').to_owned()))?;
    table.set("promotable", &mut ocf.promotable, Field::flag)?;
    table.set("params", &mut ocf.params, |params| {
        params.entries()?.map(|(key, value)| Ok((key.to_owned(), param(&value)?))).collect()
    })?;
    table.forbid(&["promote", "demote"], "an agent has its own: set promotable = true")?;
    Ok(ocf)
}

/// What an agent's resource has unless its table says otherwise.
pub(super) fn with_actions(mut resource: Resource) -> Resource {
    if let Some(ocf) = resource.driver.ocf() {
        resource.health = Some(ocf.health());
        let hooks = [Hook::Promote, Hook::Demote].into_iter().filter(|_| ocf.promotable);
        resource.hooks.extend(hooks.map(|hook| (hook, ocf.action(hook.into()))));
    }
    resource
}

/// To an agent every parameter is text.
fn param(field: &Field) -> Read<String> {
    let plain = field.value.is_i64() || field.value.is_boolean();
    if plain { Ok(field.value.to_string()) } else { field.text() }
}
