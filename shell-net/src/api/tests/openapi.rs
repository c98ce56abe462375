//! The OpenAPI document, as it is served.

use std::collections::BTreeSet;

use super::*;

const LINE: usize = 100;

async fn document(api: &Api) -> Value {
    success(api.anonymous(Method::GET, "openapi.json")).await
}

/// Lays JSON out, keeping each value that fits on a line to one line.
fn lay_out(value: &Value, indent: &str) -> String {
    let (flat, inner) = (value.to_string(), format!("{indent} "));
    let (brackets, lines): (_, Vec<_>) = match value {
        _ if flat.len() <= LINE => return flat,
        Value::Array(items) => ("[]", items.iter().map(|item| lay_out(item, &inner)).collect()),
        Value::Object(table) => {
            let line = |(key, item)| format!("{key:?}: {}", lay_out(item, &inner));
            ("{}", table.iter().map(line).collect())
        }
        _ => return flat,
    };
    let (open, close) = brackets.split_at(1);
    format!("{open}\n{inner}{}\n{indent}{close}", lines.join(&format!(",\n{inner}")))
}

#[tokio::test]
async fn the_document_is_pinned() {
    insta::assert_snapshot!(lay_out(&document(&Api::start().await).await, ""));
}

#[tokio::test]
async fn each_operation_has_its_own_id_and_asks_for_a_token_just_where_the_server_does() {
    let api = Api::start().await;
    let (document, mut ids) = (document(&api).await, BTreeSet::new());
    for route in routes::all() {
        let operation = &document["paths"][&route.path][route.method.as_str().to_lowercase()];
        assert!(ids.insert(operation["operationId"].as_str().unwrap()), "{}", route.path);
        let described = operation["parameters"].as_array().unwrap().iter();
        let variables = described.filter(|parameter| parameter["in"] == "path");
        assert_eq!(variables.count(), route.path.matches('{').count(), "{}", route.path);

        let path = route.path.replace("/v1/", "").replace(['{', '}'], "");
        let status = api.anonymous(route.method, &path).send().await.unwrap().status();
        let open = operation["security"] == json!([]);
        assert_eq!(status != StatusCode::UNAUTHORIZED, open, "{path}");
        assert_eq!(route.access.is_none(), open, "{path}");
    }
}

/// The contract tests cannot cover this: their node runs nothing, so its answers have no instances.
#[tokio::test]
async fn what_is_said_of_a_running_workload_is_as_described() {
    let api = Api::start().await;
    api.run_db().await;
    let file = json!({ "file": { "workload": { "web": db() } } });
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.enable_format_assertions();
    compiler.add_resource("urn:berth:api", document(&api).await).unwrap();
    let calls = "GET status, GET workloads, GET inventory, GET events, GET orchestrations, \
                 GET nodes, GET nodes/{node}, GET %, GET %/explain, GET %/history, POST plan, \
                 POST reservations, GET reservations, POST %/restart, DELETE %, GET audit";
    for call in calls.split(", ") {
        let (method, route) = call.split_once(' ').unwrap();
        let route = route.replace('%', "namespaces/{namespace}/workloads/{name}");
        let path = route.replace("{namespace}", "default").replace("{name}", "db");
        let request = api.request(method.parse().unwrap(), &path.replace("{node}", "n1"));
        let takes_file = method == "POST" && !route.contains('/');
        let answer = success(if takes_file { request.json(&file) } else { request }).await;

        let route = route.replace('/', "~1").replace('{', "%7B").replace('}', "%7D");
        let operation = format!("urn:berth:api#/paths/~1v1~1{route}/{}", method.to_lowercase());
        let place = format!("{operation}/responses/200/content/application~1json/schema");
        let schema = compiler.compile(&place, &mut schemas).unwrap();
        schemas.validate(&answer, schema).unwrap_or_else(|error| panic!("{call}: {error:#}"));
        assert!(schemas.validate(&json!({}), schema).is_err(), "{call}");
    }
}
