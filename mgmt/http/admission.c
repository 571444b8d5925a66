#include "mgmt/http/admission.h"

#include <strings.h>

#include "broker/broker.h"
#include "core/base/logger.h"
#include "core/json/base64.h"
#include "mgmt/http/browser_rules.h"
#include "mgmt/http/routes.h"

/* Returns the reason to refuse, in RabbitMQ's words, or NULL. */
static const char *check_access_level(const struct api_call *call)
{
    static const struct {
        enum role role;
        const char *refusal;
    } needs[] = {
        [FOR_MANAGEMENT] = {ROLE_MANAGEMENT, "User not authorised to access virtual host"},
        [FOR_OBSERVER] = {ROLE_MANAGEMENT, "User not authorised to access virtual host"},
        [FOR_POLICYMAKER] = {ROLE_POLICYMAKER, "User not authorised to access object"},
        [FOR_MONITORING] = {ROLE_MONITORING, "Not monitor user"},
        [FOR_ADMINISTRATOR] = {ROLE_ADMINISTRATOR, "Not administrator user"},
    };
    const struct view *view = &call->view;
    enum access_level access_level = call->route->access_level;
    struct bytes vhost = view->parts[PART_VHOST];
    if (!(view->roles & ROLE_MANAGEMENT))
        return "Not management user";
    bool shut_out = vhost.data && vhost_find(call->broker, vhost) &&
                    !view_sees_vhost(view, vhost, access_level == FOR_OBSERVER ? ROLE_MONITORING : ROLE_ADMINISTRATOR);
    /* An internal user without the vhost has no permission in it either, but another back end may answer otherwise. */
    shut_out |= view->is_external && (call->route->flags & ROUTE_IN_VHOST) && vhost_find(call->broker, vhost) &&
                !view_sees_vhost(view, vhost, 0);
    return shut_out || !(view->roles & needs[access_level].role) ? needs[access_level].refusal : NULL;
}

static void admit(struct task *task)
{
    struct api_call *call = CONTAINER_OF(task, struct api_call, permitted);
    struct view *view = &call->view;
    if (!vhost_search_continue(&call->vhosts, call->login.principal, task))
        return;
    view->vhosts = buffer_bytes(&call->vhosts.allowed);
    const char *refusal = call->client.principal ? check_access_level(call) : "The login has ended";
    /* An older node would take the user for its own of that name. */
    if (view->is_external && !cluster_supports(broker_cluster(call->broker), FEATURE_VERSION_2))
        refusal = "Users of external back ends need cluster feature version 2";
    if (!refusal) {
        call->admitted(call);
        return;
    }
    logger_limited(LOGGER_WARNING, "HTTP access denied: user '%.*s' - %s", BYTES_ARGS(view->user), refusal);
    api_reply_error(call, STATUS_UNAUTHORIZED, "not_authorised", "%s", refusal);
}

static void on_authenticated(struct task *task)
{
    struct api_call *call = CONTAINER_OF(task, struct api_call, login.request.done);
    struct principal *principal = call->login.principal;
    struct error *err = &call->login.request.err;
    if (!principal || !client_login(&call->client, call->broker, principal, err)) {
        logger_limited(LOGGER_WARNING, "HTTP login refused from %s: %s", address_host(&call->http->peer).text,
                       err->text);
        api_reply_error(call, STATUS_UNAUTHORIZED, "not_authorized", "Not_Authorized");
        return;
    }
    struct view *view = &call->view;
    view->roles = principal->is_operator ? ~0U : roles_of(principal);
    view->user = api_copy(call, principal->name);
    view->user_id = principal->user_id;
    view->is_external = principal->decisions != NULL;
    call->request.actor = principal;
    /* An administrator sees every vhost, but acts only inside those that it may enter. */
    if (view->is_external && view->roles &&
        (!(view->roles & ROLE_ADMINISTRATOR) || call->route->flags & ROUTE_IN_VHOST))
        vhost_search_begin(&call->vhosts, call->broker, api_part(call, PART_VHOST));
    call->permitted.run = admit;
    admit(&call->permitted);
}

/* The credentials borrow from the header and from `space`. Returns false if it has none. */
static bool read_credentials(const char *header, struct buffer *space, struct credentials *credentials)
{
    static const char basic[] = "Basic ", bearer[] = "Bearer ";
    if (header && strncasecmp(header, bearer, strlen(bearer)) == 0) {
        credentials->is_token = true;
        credentials->password = bytes_of(header + strlen(bearer));
        return true;
    }
    if (!header || strncasecmp(header, basic, strlen(basic)) != 0 ||
        !base64_decode(space, bytes_of(header + strlen(basic))))
        return false;
    credentials->password = buffer_bytes(space);
    credentials->name = bytes_take_word(&credentials->password, ':');
    return true;
}

static void log_in(struct api_call *call)
{
    struct address_text host = address_host(&call->http->peer);
    char source[sizeof "HTTP " + sizeof host.text];
    snprintf(source, sizeof source, "HTTP %s", host.text);
    struct credentials credentials = {.source = bytes_of(source),
                                      .host = bytes_of(host.text),
                                      .from_loopback = address_is_loopback(&call->http->peer)};
    bool needs_token = call->view.mgmt->options.web.refuses_basic_auth && !(call->route->flags & ROUTE_METRICS);
    bool is_given = read_credentials(http_header(call->http, "Authorization"), &call->scratch, &credentials);
    if (needs_token && !credentials.is_token) {
        http_add_header(call->http, "WWW-Authenticate", "Bearer realm=\"RabbitMQ Management\"");
        api_reply_error(call, STATUS_UNAUTHORIZED, "not_authorised", "HTTP access denied: basic auth disabled");
    } else if (is_given) {
        authenticate(call->broker, &credentials, &call->login);
        call->scratch.size = 0;
    } else {
        http_add_header(call->http, "WWW-Authenticate", "Basic realm=\"RabbitMQ Management\"");
        api_reply(call, STATUS_UNAUTHORIZED, NULL);
    }
}

void admission_begin(struct api_call *call, bool trusted)
{
    call->login.request.done.run = on_authenticated;
    if (browser_is_from_other_site(&call->view.mgmt->options.web, call->http)) {
        api_reply_error(call, STATUS_FORBIDDEN, "forbidden", "a page of another site may not use this API");
    } else if (call->route->access_level == FOR_ANYONE) {
        call->admitted(call);
    } else if (trusted) {
        call->login.principal = principal_of_operator();
        on_authenticated(&call->login.request.done);
    } else {
        log_in(call);
    }
}
