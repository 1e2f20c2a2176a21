//! Routes that a program mounts on a broker of its own.

use semel_broker::mount::{Call, Mount, Operation, Problem, Response};
use semel_broker::{Broker, Error, Options, Permissions, Role, Storage, TokenFile};
use serde_json::json;

use super::{JSON, exchange};

const COMPONENTS: &str = r#"{
    "parameters": {
        "set": {"name": "set", "in": "path", "required": true, "schema": {"type": "string"}},
        "where": {"name": "where", "in": "query", "explode": true, "schema": {"type": "array"}}
    },
    "schemas": {"Note": {"type": "object", "required": ["text"], "properties": {"text": {}}}, "Any": {}}
}"#;

async fn echo(call: Call) -> Result<Response, Problem> {
    let seen = json!({
        "by": call.caller().name(),
        "set": call.text("set"),
        "where": call.list("where"),
        "limit": call.number("limit"),
        "body": String::from_utf8_lossy(call.bytes()),
    });
    Ok(Response::json(201, &seen))
}

async fn file(call: Call) -> Result<Response, Problem> {
    match call.text("set") {
        Some("gone") => {
            Err(Problem::new(410, "erased", "It was erased.").with("at", 7.into()).with("status", 1.into()))
        }
        name => Ok(Response::bytes(200, "application/pdf", b"%PDF".into()).header("x-set", name.unwrap())),
    }
}

fn mount() -> Mount {
    Mount::new()
        .components(COMPONENTS)
        .operations([
            Operation::post("/notes/{set}", "addNote", Role::Produce, echo)
                .parameters(&["where", "limit"])
                .takes("Note")
                .creates("Any"),
            Operation::put("/notes/{set}", "putAny", Role::Admin, echo).takes("Any").creates("Any"),
            Operation::put("/uploads/{set}", "upload", Role::Produce, echo).takes_bytes(&["text/csv"]).body_limit(5),
            Operation::get("/notes/{set}", "getFile", Role::Read, file)
                .gives("Any")
                .answers_bytes(200, "application/pdf"),
        ])
        .file("notes/page.js", "export const page = 1;")
        .file("notes/page.css", "p {}")
        .section("notes", "Notes", "notes/page.js")
}

fn options() -> Options {
    let mut options = Options::new(Storage::Memory);
    options.http = Some(([127, 0, 0, 1], 0).into());
    options
}

#[test]
fn a_mounted_route_is_checked_described_and_answered_as_it_says() {
    let broker = Broker::start_with(options(), vec![mount()]).unwrap();
    let send =
        |request: &str, headers: &[&str], body: &str| exchange(broker.http_address().unwrap(), request, headers, body);

    let added = send("POST /api/v1/notes/a%2Fb?where=x,y&where=z", &[JSON], r#"{"text": 1.50}"#);
    let seen =
        json!({"by": "(anonymous)", "set": "a/b", "where": ["x,y", "z"], "limit": 50, "body": r#"{"text": 1.50}"#});
    assert_eq!((added.status, added.json()), (201, seen));
    for (query, body, fault) in [
        ("?wher=1", r#"{"text": 1}"#, "no parameter \"wher\""),
        ("?limit=1&limit=2", r#"{"text": 1}"#, "given twice"),
        ("", r#"{"txt": 1}"#, "no field \"txt\""),
        ("", "{}", "text is required"),
    ] {
        let detail = send(&format!("POST /api/v1/notes/a{query}"), &[JSON], body).is_problem(400, "invalid");
        assert!(detail.contains(fault), "{detail}");
    }
    assert_eq!(send("PUT /api/v1/notes/a", &[JSON], "[12345678901234567890123]").status, 201);
    send("PUT /api/v1/notes/a", &[JSON], "[1").is_problem(400, "invalid");
    send("PUT /api/v1/notes/a", &[JSON, "Origin: https://other.example"], "1").is_problem(403, "cross-site");

    assert_eq!(send("PUT /api/v1/uploads/a", &[], "a;b;c").json()["body"], "a;b;c");
    let too_large = send("PUT /api/v1/uploads/a", &["Content-Length: 6"], "");
    assert!(too_large.is_problem(413, "body-too-large").contains("5 bytes"));

    let pdf = send("GET /api/v1/notes/a", &[], "");
    assert!(pdf.body == "%PDF" && pdf.head.contains("content-type: application/pdf") && pdf.head.contains("x-set: a"));
    send("GET /api/v1/notes/a%0D%0Ab:c", &[], "").is_problem(500, "internal");
    let gone = send("GET /api/v1/notes/gone", &[], "");
    gone.is_problem(410, "erased");
    assert_eq!([&gone.json()["at"], &gone.json()["status"]], [7, 410]);

    let description = send("GET /api/v1/openapi.json", &[], "").json();
    let content = &description["paths"]["/api/v1/notes/{set}"]["get"]["responses"]["200"]["content"];
    assert_eq!(
        *content,
        json!({"application/json": {"schema": {"$ref": "#/components/schemas/Any"}}, "application/pdf": {}})
    );
    assert!(description["components"]["schemas"]["Note"].is_object());
    assert!(send("GET /assets/notes/page.js", &[], "").head.contains("text/javascript"));
}

#[test]
fn a_mounted_route_needs_its_role_and_its_set() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), options());
    let file = TokenFile::new(options.token_file.insert(folder.path().join("tokens.json")).clone());
    let bearer = |name, permissions| format!("Authorization: Bearer {}", file.add(name, permissions).unwrap());
    let clerk = bearer("clerk", Permissions::new(vec![Role::Produce], vec![], vec!["invoices-*".into()]));
    let operator = bearer("operator", Permissions::new(vec![Role::Admin], vec!["*".into()], vec![]));
    let broker = Broker::start_with(options, vec![mount()]).unwrap();
    let send =
        |request: &str, bearer: &str, body| exchange(broker.http_address().unwrap(), request, &[JSON, bearer], body);

    assert_eq!(send("POST /api/v1/notes/invoices-eu", &clerk, r#"{"text": 1}"#).json()["by"], "clerk");
    assert!(send("PUT /api/v1/notes/invoices-eu", &clerk, "").is_problem(403, "forbidden").contains("role admin"));
    assert!(send("GET /api/v1/notes/payslips", &clerk, "").is_problem(403, "forbidden").contains("invoices-*"));
    send("GET /api/v1/notes/invoices-eu", &operator, "").is_problem(403, "forbidden");
    send("GET /api/v1/notes/invoices-eu", "Accept: */*", "").is_problem(401, "unauthorized");

    let section = json!({"id": "notes", "label": "Notes", "module": "notes/page.js", "styles": ["notes/page.css"]});
    let me =
        json!({"name": "clerk", "roles": ["produce"], "queues": [], "sets": ["invoices-*"], "sections": [section]});
    assert_eq!(send("GET /api/v1/me", &clerk, "").json(), me);
    assert_eq!(send("GET /api/v1/me", &operator, "").json()["sections"], json!([]));
}

#[test]
fn a_mount_that_clashes_or_names_nothing_is_refused_at_the_start() {
    let get = |path, id| Operation::get(path, id, Role::Read, echo);
    for (mount, fault) in [
        (Mount::new().operation(get("/queues", "mine")), "clashes"),
        (Mount::new().operation(get("/mine", "listQueues")), "clashes"),
        (Mount::new().operation(Operation::put("/queues/{id}", "mine", Role::Admin, echo)), "clashes"),
        (Mount::new().operation(get("/mine/{what}", "mine")), "what, which is not among the parameters"),
        (Mount::new().operation(get("/mine", "mine").gives("What")), "What, which is not among the schemas"),
        (Mount::new().components(r#"{"schemas": {"Job": {}}}"#), "two different schemas"),
        (Mount::new().file("main.js", ""), "two files"),
        (Mount::new().section("mine", "Mine", "mine.js"), "not among its mount's files"),
    ] {
        let started = Broker::start_with(options(), vec![mount]);
        assert!(matches!(&started, Err(Error::Mount { reason }) if reason.contains(fault)), "{started:?}");
    }
}
