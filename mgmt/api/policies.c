/* Policies and operator policies. */
#include "mgmt/definitions/entity.h"
#include "mgmt/http/routes.h"

static const struct policy *find(const struct broker *broker, struct policy_names names)
{
    const struct vhost *vhost = vhost_find(broker, names.vhost);
    return vhost ? HASH_FIND(&vhost->policies.tables[names.kind], names.name, struct policy, by_name) : NULL;
}

/* ---- Rows ---- */

json_t *policy_to_json(const struct policy *policy)
{
    const struct policy_spec *spec = &policy->spec;
    return json_pack("{so so so sI}", "pattern", document_text(spec->pattern), "apply-to",
                     document_text(spec->apply_to), "definition", table_to_json(spec->definition), "priority",
                     (json_int_t)spec->priority);
}

void policy_match_to_json(json_t *row, const struct policy_match *match)
{
    static const char *const keys[POLICY_KIND_COUNT] = {"policy", "operator_policy"};
    for (enum policy_kind kind = 0; kind < POLICY_KIND_COUNT; kind++)
        json_object_set_new_nocheck(row, keys[kind],
                                    match->policies[kind] ? document_text(match->policies[kind]->name) : json_null());
    struct buffer definition = {0};
    policy_match_definition(match, &definition);
    json_object_set_new_nocheck(row, "effective_policy_definition", table_to_json(buffer_bytes(&definition)));
    buffer_free(&definition);
}

static json_t *render(const struct view *view, const struct row_key *key, enum policy_kind kind)
{
    const struct policy *policy = find(view_broker(view), (struct policy_names){kind, key->parts[0], key->parts[1]});
    if (!policy)
        return NULL;
    json_t *row = json_pack("{so so}", "vhost", document_text(key->parts[0]), "name", document_text(policy->name));
    json_object_update_new(row, policy_to_json(policy));
    return row;
}

static json_t *render_plain(const struct view *view, const struct row_key *key)
{
    return render(view, key, POLICY_PLAIN);
}

static json_t *render_operator(const struct view *view, const struct row_key *key)
{
    return render(view, key, POLICY_OPERATOR);
}

static const struct row_source plain[] = {{listing_offer_by_name, IN_VHOST(policies.tables[POLICY_PLAIN]), PART_NAME},
                                          {0}};
static const struct row_source operators[] = {
    {listing_offer_by_name, IN_VHOST(policies.tables[POLICY_OPERATOR]), PART_NAME}, {0}};

const struct collection policy_rows = {.sources = plain, .render = render_plain, .name_part = 1};
const struct collection operator_policy_rows = {.sources = operators, .render = render_operator, .name_part = 1};

/* ---- Changes ---- */

bool policy_read(struct fields *in, struct policy_spec *spec, struct buffer *space)
{
    spec->pattern = fields_string(in, "pattern", FIELD_REQUIRED);
    spec->apply_to = fields_name(in, "apply-to", "all");
    spec->priority = fields_integer(in, "priority", 0);
    fields_require(in, "definition");
    spec->definition = fields_table(in, "definition", space);
    return !in->failed;
}

/* Operator policies have their own routes, and can be reached as parameters too. */
static struct policy_names names_of(const struct api_call *call)
{
    enum policy_kind kind = call->route->rows == &policy_rows ? POLICY_PLAIN : POLICY_OPERATOR;
    return (struct policy_names){kind, api_part(call, PART_VHOST), api_part(call, PART_NAME)};
}

void api_put_policy(struct api_call *call)
{
    struct policy_names names = names_of(call);
    struct policy_spec spec;
    struct bytes dry_run = api_parameter(call, "dry_run");
    bool is_real = !dry_run.data || bytes_equal(dry_run, BYTES("false"));
    if (!policy_read(&call->in, &spec, &call->scratch))
        api_refuse(call);
    else if (is_real)
        api_await(call, admin_put_policy(call->broker, names, &spec, &call->request),
                  status_of_put(find(call->broker, names)), NULL);
    else if (bytes_equal(dry_run, BYTES("true")))
        api_try_policy(call, names, &spec);
    else
        api_reply_error(call, STATUS_BAD_REQUEST, "bad_request", "'dry_run' must be true or false");
}

void api_delete_policy(struct api_call *call)
{
    struct policy_names names = names_of(call);
    if (find(call->broker, names))
        api_await(call, admin_clear_policy(call->broker, names, &call->request), STATUS_NO_CONTENT, NULL);
    else
        api_reply_not_found(call);
}
