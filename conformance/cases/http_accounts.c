/* The management API: logging in, users, vhosts, permissions and limits. */
#include "harness/http.h"

#define ALL "{'configure': '.*', 'write': '.*', 'read': '.*'}"
#define NOT_FOUND "Object Not Found"

HTTP_CASE(http_accounts, a_request_needs_a_user_with_a_tag)
{
    http_use_credentials(NULL);
    CHECK(strcasestr(http_call("GET whoami", NULL, 401).head, "www-authenticate: Basic"));
    http_expect("GET version", NULL, 200, "'<string>'");
    http_use_credentials("$:wrong");
    http_refused("GET whoami", NULL, 401, "not_authorized");
    http_use_credentials("$:secret");
    http_expect("GET whoami", NULL, 401, "{'error': 'not_authorised', 'reason': 'Not management user'}");
    http_become("management");
    http_expect("GET whoami", NULL, 200, "{'name': '$', 'tags': ['management']}");
}

HTTP_CASE(http_accounts, tags_and_permissions_decide_what_a_user_reaches)
{
    static const char *const policy = "{'pattern': 'a', 'definition': {'max-length': 1}}";
    http_become("monitoring");
    http_expect("GET queues/$", NULL, 401, "{'reason': 'User not authorised to access virtual host'}");
    http_expect("GET vhost-limits/$", NULL, 200, "[]");
    http_await_row("vhosts", "{'name': '$'}");
    http_await_row("connections", "{'vhost': '$'}");
    http_call("GET nodes", NULL, 200);
    http_expect("GET users", NULL, 401, "{'reason': 'Not administrator user'}");
    http_become("management");
    http_expect("GET vhosts", NULL, 200, "[]");
    http_expect("GET connections", NULL, 200, "[]");
    http_expect("GET exchanges", NULL, 200, "[]");
    http_expect("GET nodes", NULL, 401, "{'reason': 'Not monitor user'}");
    http_become(NULL);
    http_call("PUT permissions/$/$", "{'configure': '^a', 'write': '', 'read': ''}", 201);
    http_become("management");
    http_call("PUT queues/$/a", "{}", 201);
    http_refused("PUT queues/$/b", "{}", 401, "not_authorised");
    http_refused("DELETE queues/$/a/contents", NULL, 401, "not_authorised");
    http_refused("PUT policies/$/p", policy, 401, "not_authorised");
    http_become("policymaker");
    http_call("PUT policies/$/p", policy, 201);
    http_refused("PUT operator-policies/$/p", policy, 401, "not_authorised");
}

HTTP_CASE(http_accounts, unknown_paths_methods_and_bodies_are_refused)
{
    http_expect("GET nothing", NULL, 404, "{'error': 'Object Not Found', 'reason': 'Not Found'}");
    CHECK(strcasestr(http_call("POST whoami", NULL, 405).head, "allow: HEAD, GET, OPTIONS"));
    http_call("GET vhosts/%zz", NULL, 400);
    http_refused("PUT vhosts/$", "{oops", 400, "bad_request");
    http_refused("PUT vhosts/$", "[]", 400, "bad_request");
    http_refused("PUT users/$", "{'password': 'p'}", 400, "bad_request");
    http_refused("PUT users/$", "{'password_hash': '!!', 'tags': ''}", 400, "bad_request");
}

HTTP_CASE(http_accounts, a_user_reads_back_as_written)
{
    http_call("PUT users/$", "{'tags': ['a', 'b']}", 204);
    http_expect("GET users/$", NULL, 200,
                "{'name': '$', 'tags': ['a', 'b'], 'password_hash': '<string>', 'limits': {},"
                " 'hashing_algorithm': 'rabbit_password_hashing_sha256'}");
    http_await_row("users", "{'name': '$'}");
    http_await_row("users/without-permissions", "{'name': '$'}");
    http_call("DELETE users/$", NULL, 204);
    http_refused("GET users/$", NULL, 404, NOT_FOUND);
    http_refused("DELETE users/$", NULL, 404, NOT_FOUND);
}

HTTP_CASE(http_accounts, a_hashed_password_logs_in)
{
    json_t *hash = json_object_get(http_call("GET auth/hash_password/other", NULL, 200).body, "ok");
    http_call("PUT users/$", text_format("{'password_hash': '%s', 'tags': 'management'}", json_string_value(hash)),
              204);
    http_use_credentials("$:other");
    http_call("GET whoami", NULL, 200);
}

HTTP_CASE(http_accounts, a_bulk_deletion_passes_over_unknown_users)
{
    http_call("POST users/bulk-delete", "{'users': ['$', '$-unknown']}", 204);
    http_call("GET users/$", NULL, 404);
}

HTTP_CASE(http_accounts, a_vhost_reads_back_as_written)
{
    http_call("PUT vhosts/$", "{'description': 'd', 'tags': 'a,b', 'default_queue_type': 'quorum'}", 204);
    http_await("vhosts/$", "{'name': '$', 'description': 'd', 'tags': ['a', 'b'], 'default_queue_type': 'quorum',"
                           " 'metadata': {'description': 'd'}, 'tracing': false, 'cluster_state': '<object>'}");
    http_call("POST vhosts/$/deletion/protection", NULL, 204);
    http_refused("DELETE vhosts/$", NULL, 412, "precondition_failed");
    http_call("DELETE vhosts/$/deletion/protection", NULL, 204);
    http_call("DELETE vhosts/$", NULL, 204);
    expect_connection_error(ch, METHOD_none, 320, "CONNECTION_FORCED - ...");
    http_refused("GET vhosts/$", NULL, 404, NOT_FOUND);
    http_expect("PUT queues/$/q", "{}", 404, "{'error': 'not_found', 'reason': 'vhost_not_found'}");
}

HTTP_CASE(http_accounts, permissions_are_put_listed_and_cleared)
{
    static const char *const row = "{'user': '$', 'vhost': '$', 'configure': 'c', 'write': 'w', 'read': 'r'}";
    http_call("PUT permissions/$/$", ALL, 201);
    http_call("PUT permissions/$/$", row, 204);
    http_expect("GET permissions/$/$", NULL, 200, row);
    http_await_row("permissions", row);
    http_await_row("vhosts/$/permissions", row);
    http_await_row("users/$/permissions", row);
    http_expect("PUT permissions/$/$-unknown", ALL, 400, "{'reason': 'vhost_or_user_not_found'}");
    http_refused("PUT permissions/$/$", "{'configure': '(', 'write': '', 'read': ''}", 400, "bad_request");
    http_refused("PUT permissions/$/$", "{'read': ''}", 400, "bad_request");
    http_call("DELETE permissions/$/$", NULL, 204);
    http_refused("DELETE permissions/$/$", NULL, 404, NOT_FOUND);
}

HTTP_CASE(http_accounts, topic_permissions_are_put_listed_and_cleared)
{
    static const char *const row = "{'user': '$', 'vhost': '$', 'exchange': 'x', 'write': 'w', 'read': 'r'}";
    http_call("PUT topic-permissions/$/$", row, 201);
    http_expect("GET topic-permissions/$/$/x", NULL, 200, text_format("[%s]", row));
    http_await_row("topic-permissions", row);
    http_await_row("topic-permissions/$/$", row);
    http_await_row("vhosts/$/topic-permissions", row);
    http_await_row("users/$/topic-permissions", row);
    http_call("DELETE topic-permissions/$/$/x", NULL, 204);
    http_refused("GET topic-permissions/$/$", NULL, 404, NOT_FOUND);
    http_call("PUT topic-permissions/$/$", row, 201);
    http_call("DELETE topic-permissions/$/$", NULL, 204);
    http_expect("GET users/$/topic-permissions", NULL, 200, "[]");
}

HTTP_CASE(http_accounts, limits_are_put_listed_and_lifted)
{
    http_call("PUT vhost-limits/$/max-queues", "{'value': 0}", 204);
    http_expect("GET vhost-limits/$", NULL, 200, "[{'vhost': '$', 'value': {'max-queues': 0}}]");
    http_await_row("vhost-limits", "{'vhost': '$'}");
    http_expect("GET parameters/vhost-limits/$/limits", NULL, 200, "{'value': {'max-queues': 0}}");
    http_refused("PUT queues/$/q", "{}", 400, "bad_request");
    http_refused("PUT vhost-limits/$/max-mice", "{'value': 1}", 400, "bad_request");
    http_call("DELETE vhost-limits/$/max-queues", NULL, 204);
    http_call("PUT queues/$/q", "{}", 201);

    http_call("PUT user-limits/$/max-channels", "{'value': 5}", 204);
    http_expect("GET user-limits/$", NULL, 200, "[{'user': '$', 'value': {'max-channels': 5}}]");
    http_await_row("user-limits", "{'user': '$'}");
    http_call("DELETE user-limits/$/max-channels", NULL, 204);
    http_expect("GET user-limits/$", NULL, 200, "[]");
}
