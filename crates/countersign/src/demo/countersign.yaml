# A support agent in front of a shop with two tenants. Edits apply within a second.
listen: 127.0.0.1:8750
store: ./state

# No identity provider is named, so the only valid tokens come from `countersign token create`.

servers:
  shop:
    url: http://shop.example/mcp
    headers:
      # The shop's own credential. Agents never see it, and the shop never sees their tokens.
      Authorization: "Bearer ${file:shop.key}"
    owner: payments
    data: confidential
    trust: trusted
    outbound: false
    tools:
      # The model is not shown tenant_id. The gateway fills it in from the caller's token.
      "*": { bind: { tenant_id: user.tenant } }
      get_order: { tier: read }
      read_ticket: { tier: read, trust: untrusted } # anyone can write a ticket
      refund:
        tier: send # needs a person, unless a rule waives that
        scopes: [refunds.write]
        schema: { properties: { amount_cents: { maximum: 50000 } } } # on top of the shop's own
      delete_order: { tier: delete }
      export_customers: { tier: read }

# Nothing is allowed until a rule allows it. Their order does not matter.
rules:
  - name: support
    tools: [shop.get_order, shop.read_ticket, shop.refund, shop.delete_order]
    who: '"support" in user.roles'
    then: allow
  - name: managers
    tools: [shop.*]
    who: '"manager" in user.roles'
    then: allow
  # This judges one call at a time: several small refunds add up.
  - name: small-refunds
    tools: [shop.refund]
    when: args.amount_cents <= 2000
    then: waive
