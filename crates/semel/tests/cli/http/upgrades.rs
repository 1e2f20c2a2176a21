//! The routes of a released version stay. The fixture is never written again.

use super::{JSON, Site};

#[test]
fn every_route_and_parameter_of_version_1_is_still_served() {
    let site = Site::start(&[]);
    let description = site.get("/api/v1/openapi.json").json();
    for line in include_str!("../fixtures/routes-v1.txt").lines().skip(1) {
        let [method, path, api @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let response = site.send(&format!("{method} {}", path.replace(['{', '}'], "")), &[JSON], "");
        let [id, parameters @ ..] = api else {
            assert_eq!(response.status, 200, "{line}");
            continue;
        };
        assert!(!response.body.contains("no-route") && response.status != 405, "{line}: {}", response.body);
        let operation = &description["paths"][path][method.to_lowercase()];
        assert_eq!(operation["operationId"], *id, "{line}");
        let described = operation["parameters"].as_array().into_iter().flatten().map(|parameter| {
            parameter["$ref"].as_str().and_then(|place| description.pointer(&place[1..])).unwrap_or(parameter)
        });
        for name in parameters {
            assert!(described.clone().any(|parameter| parameter["name"] == *name), "{line}: {name} is gone");
        }
    }
}
