/* Policies and operator policies. */
#include "mgmt/api/dry_run.h"
#include "mgmt/definitions/entity.h"
#include "mgmt/http/routes.h"

const struct policy *policy_find(const struct broker *broker, struct policy_names names)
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

json_t *policy_match_names(const struct policy_match *match)
{
    static const char *const keys[POLICY_KIND_COUNT] = {"policy", "operator_policy"};
    json_t *names = json_object();
    for (enum policy_kind kind = 0; kind < POLICY_KIND_COUNT; kind++)
        json_object_set_new_nocheck(names, keys[kind],
                                    match->policies[kind] ? document_text(match->policies[kind]->name) : json_null());
    return names;
}

void policy_match_to_json(json_t *row, const struct policy_match *match)
{
    json_object_update_new(row, policy_match_names(match));
    struct buffer definition = {0};
    policy_match_definition(match, &definition);
    json_object_set_new_nocheck(row, "effective_policy_definition", table_to_json(buffer_bytes(&definition)));
    buffer_free(&definition);
}

static json_t *render(const struct view *view, const struct row_key *key, enum policy_kind kind)
{
    const struct policy *policy =
        policy_find(view_broker(view), (struct policy_names){kind, key->parts[0], key->parts[1]});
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

static bool is_valid(struct api_call *call, struct policy_names names, const struct policy_spec *spec)
{
    struct buffer space = {0};
    bool valid = admin_prepare_policy(call->broker, names, spec, &space, &(struct command){0}, &call->request.err);
    buffer_free(&space);
    return valid;
}

static void try_change(struct dry_run *run, struct policy_names names, const struct policy_spec *spec)
{
    dry_run_plan(run, names, spec);
    dry_run_finish(run);
}

void api_put_policy(struct api_call *call)
{
    struct policy_names names = names_of(call);
    bool exists = policy_find(call->broker, names) != NULL;
    struct policy_spec spec;
    struct dry_run *run;
    if (!dry_run_begin(call, &run))
        return;
    if (!api_may_put(call, "policy", exists) || !policy_read(&call->in, &spec, &call->scratch) ||
        (run && !is_valid(call, names, &spec)))
        api_refuse(call);
    else if (run)
        try_change(run, names, &spec);
    else
        api_await(call, admin_put_policy(call->broker, names, &spec, &call->request), status_of_put(exists), NULL);
}

void api_delete_policy(struct api_call *call)
{
    struct policy_names names = names_of(call);
    struct dry_run *run;
    if (!dry_run_begin(call, &run))
        return;
    if (!policy_find(call->broker, names))
        api_reply_not_found(call);
    else if (run)
        try_change(run, names, NULL);
    else
        api_await(call, admin_clear_policy(call->broker, names, &call->request), STATUS_NO_CONTENT, NULL);
}
