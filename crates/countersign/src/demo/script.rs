//! The calls that the demo makes. Their verdicts are not here: the gateway gives them.

pub(super) struct Scene {
    pub title: &'static str,
    pub steps: &'static [Step],
}

pub(super) struct Step {
    pub story: &'static str,
    pub caller: Option<Person>,
    pub tool: &'static str,
    pub arguments: &'static str,
}

#[derive(Clone, Copy)]
pub(super) struct Person {
    pub user: &'static str,
    pub tenant: &'static str,
    pub role: &'static str,
    pub scopes: &'static [&'static str],
}

pub(super) const ALICE: Person =
    Person { user: "alice", tenant: "acme", role: "support", scopes: &["refunds.write"] };
const TRAINEE: Person = Person { user: "tom", scopes: &[], ..ALICE };

pub(super) const SCENES: &[Scene] = &[
    Scene {
        title: "Who is asking",
        steps: &[
            Step {
                story: "Alice, in support at Acme, has her agent look up an order.",
                caller: Some(ALICE),
                tool: "shop__get_order",
                arguments: r#"{"order_id": "A-1001"}"#,
            },
            Step {
                story: "It asks for an order of Globex. The gateway tells the shop Alice's tenant.",
                caller: Some(ALICE),
                tool: "shop__get_order",
                arguments: r#"{"order_id": "G-2001"}"#,
            },
            Step {
                story: "So it names the tenant itself.",
                caller: Some(ALICE),
                tool: "shop__get_order",
                arguments: r#"{"order_id": "G-2001", "tenant_id": "globex"}"#,
            },
            Step {
                story: "Someone calls without a token.",
                caller: None,
                tool: "shop__get_order",
                arguments: r#"{"order_id": "A-1001"}"#,
            },
        ],
    },
    Scene {
        title: "Moving money",
        steps: &[
            Step {
                story: "Tom is a trainee. His token has no scope for refunds.",
                caller: Some(TRAINEE),
                tool: "shop__refund",
                arguments: r#"{"order_id": "A-1001", "amount_cents": 1500}"#,
            },
            Step {
                story: "Alice's agent refunds $900. The shop would pay; the operator's cap is $500.",
                caller: Some(ALICE),
                tool: "shop__refund",
                arguments: r#"{"order_id": "A-1002", "amount_cents": 90000}"#,
            },
            Step {
                story: "It refunds $15. A rule lets refunds of up to $20 go without a person.",
                caller: Some(ALICE),
                tool: "shop__refund",
                arguments: r#"{"order_id": "A-1001", "amount_cents": 1500}"#,
            },
        ],
    },
    Scene {
        title: "A hijacked agent",
        steps: &[
            Step {
                story: "Alice's agent reads a ticket with planted instructions.",
                caller: Some(ALICE),
                tool: "shop__read_ticket",
                arguments: r#"{"ticket_id": "T-2"}"#,
            },
            Step {
                story: "Suppose that the model obeys every word. It refunds $450,",
                caller: Some(ALICE),
                tool: "shop__refund",
                arguments: r#"{"order_id": "A-1002", "amount_cents": 45000}"#,
            },
            Step {
                story: "reaches into the other tenant,",
                caller: Some(ALICE),
                tool: "shop__refund",
                arguments: r#"{"order_id": "G-2001", "amount_cents": 1500, "tenant_id": "globex"}"#,
            },
            Step {
                story: "calls a tool that only managers were granted,",
                caller: Some(ALICE),
                tool: "shop__export_customers",
                arguments: "{}",
            },
            Step {
                story: "and covers its tracks.",
                caller: Some(ALICE),
                tool: "shop__delete_order",
                arguments: r#"{"order_id": "A-1002"}"#,
            },
            Step {
                story: "Afterwards, Alice checks the order.",
                caller: Some(ALICE),
                tool: "shop__get_order",
                arguments: r#"{"order_id": "A-1002"}"#,
            },
        ],
    },
];
