/* A request for every route of the table, and definitions. */
#include "fuzz/conversation.h"
#include "mgmt/http/routes.h"

/* The first row whose words occur in a route's path gives its body. */
static const char *const bodies[][2] = {
    {"/publish", "{'routing_key':'a.b','payload':'Ym9keQ==','payload_encoding':'base64','properties':{'priority':1,"
                 "'delivery_mode':2,'expiration':'10','timestamp':1,'headers':{'k':[1,{}],'CC':['a']}}}"},
    {"/route", "{'routing_key':'a.b','headers':{'k':1}}"},
    {"/get", "{'count':3,'ackmode':'reject_requeue_false','encoding':'auto','truncate':2}"},
    {"/peek", "{'count':30,'offset':0,'encoding':'base64','truncate':2}"},
    {"/redrive", "{'count':3,'reason':'rejected','queue':'q'}"},
    {"/resume", "{'group':'k'}"},
    {"/replicas/", "{'node':'test','vhost_pattern':'.*','queue_pattern':'.*','strategy':'all'}"},
    {"stream/groups", "{'offset':1}"},
    {"super-streams", "{'partitions':2,'arguments':{'x-max-age':'1D'}}"},
    {"bindings", "{'routing_key':'k','arguments':{'x-match':'all'}}"},
    {"queues/", "{'durable':true,'auto_delete':false,'arguments':{'x-max-priority':4},'node':'test'}"},
    {"exchanges/", "{'type':'topic','durable':true,'internal':false,'arguments':{'alternate-exchange':'amq.fanout'}}"},
    {"policies", "{'pattern':'.','apply-to':'queues','priority':2,'definition':{'max-length':1,'message-ttl':5}}"},
    {"permissions", "{'exchange':'x','configure':'','write':'^a','read':'.*'}"},
    {"-limits", "{'value':1}"},
    {"parameters", "{'value':{'max-queues':1}}"},
    {"users", "{'password':'p','tags':'monitoring','users':['w']}"},
    {"vhosts", "{'description':'d','tags':'a,b','default_queue_type':'stream','tracing':true}"},
    {"definitions", "{'queues':[{'vhost':'/','name':'n','durable':true}]}"},
    {"", "{'name':'n','relative':0.5,'level':'none','address':'nowhere:1'}"},
};

static const char *const parts[][2] = {
    {"{vhost}", "%2F"},
    {"{user}", "u"},
    {"{exchange}", "x"},
    {"{destination}", "amq.headers"},
    {"{connection}", "127.0.0.1:1%20-%3E%20127.0.0.1:1"},
    {"{channel}", "127.0.0.1:1%20-%3E%20127.0.0.1:1%20(1)"},
    {"{node}", "test"},
    {"{component}", "vhost-limits"},
    {"{name}", "n"},
    {"{value}", "1"},
    {"{unit}", "days"},
    {"{key}", "a.%23"},
};

static struct bytes fill_part(const struct api_route *route, struct bytes word, const char *queue)
{
    if (bytes_equal(word, BYTES("{name}")) && strstr(route->path, "-limits"))
        return BYTES("max-connections");
    if (bytes_equal(word, BYTES("{connection}")) && strstr(route->path, "stream"))
        return BYTES("127.0.0.1:3%20-%3E%20127.0.0.1:3");
    for (size_t i = 0; i < LENGTH(parts); i++)
        if (bytes_equal(word, bytes_of(parts[i][0])))
            return bytes_of(parts[i][1]);
    return bytes_equal(word, BYTES("{queue}")) ? bytes_of(queue) : word;
}

static void add_request(struct buffer *script, const struct api_route *route, const char *queue, const char *query)
{
    struct buffer request = {0};
    buffer_format(&request, "%s /api", http_method_name(route->method));
    for (struct bytes rest = bytes_of(route->path); rest.size;) {
        buffer_add_u8(&request, '/');
        buffer_add(&request, fill_part(route, bytes_take_word(&rest, '/'), queue));
    }
    buffer_format(&request, "%s\n", query);
    size_t row = 0;
    while (!strstr(route->path, bodies[row][0]))
        row++;
    for (const char *at = bodies[row][1]; *at && route->method != HTTP_GET; at++)
        buffer_add_u8(&request, *at == '\'' ? '"' : (uint8_t)*at);
    script_add(script, STEP_KIND(ACT_HTTP, 0), buffer_bytes(&request));
    buffer_free(&request);
}

static void seed_http(void)
{
    static const char *const others[] = {"GET /metrics", "GET /metrics/per-object", "GET /", "OPTIONS /api/queues",
                                         "GET /metrics/detailed?family=queue_metrics&vhost=%2F"};
    struct buffer script = {0};
    for (const struct api_route *route = api_routes; route < api_routes + api_route_count; route++) {
        add_request(&script, route, "q",
                    route->method == HTTP_GET ? "?page=1&page_size=2&name=.&use_regex=true&sort=name&sort_reverse=true"
                                                "&columns=name,message_stats.publish&lengths_age=60&lengths_incr=5"
                                              : "?dry_run=true&if-empty=true&if-unused=true");
        add_request(&script, route, "s", "");
        if (strstr(route->path, "{queue}"))
            add_request(&script, route, strstr(route->path, "redrive") ? "dead" : "c", "");
        if (route->method != HTTP_GET || script.size > 600)
            fuzz_seed(&script);
    }
    for (size_t i = 0; i < LENGTH(others); i++)
        script_add(&script, STEP_KIND(ACT_HTTP, 0), bytes_of(others[i]));
    fuzz_seed(&script);
}

/* With a consumer of each protocol, so that the listings of clients have rows. */
static void run_http(struct bytes requests)
{
    static struct bytes clients;
    struct buffer script = {0};
    if (!clients.size) {
        script_add(&script, STEP_KIND(ACT_FRAME, AMQP_ONE), pack("11222ss14", 1, 1, 60, 20, 0, "dead", "", 0, 0));
        script_add(&script, STEP_KIND(ACT_FRAME, STREAM_ONE), pack("2241SS", 1, 1, 1, 0, "p", "s"));
        script_add(&script, STEP_KIND(ACT_FRAME, STREAM_ONE), pack("2241S22", 7, 1, 1, 0, "s", 1, 1));
        clients = literal_keep(&script);
    }
    buffer_add(&script, clients);
    buffer_add(&script, requests);
    populated_run(buffer_bytes(&script));
    buffer_free(&script);
}

const struct fuzz_target fuzz_http = {"http", run_http, seed_http, true};

static int post(struct conversation *conversation, const char *path, struct bytes body, struct buffer *answer)
{
    struct buffer request = {0};
    buffer_format(&request, "POST /api/%s\n", path);
    buffer_add(&request, body);
    int status = web_ask(conversation, true, buffer_bytes(&request), answer);
    buffer_free(&request);
    return status;
}

/* What has been imported must survive a restart, and its export must be fit to import. */
static void run_definitions(struct bytes text)
{
    struct node node;
    struct conversation conversation;
    struct buffer exported = {0}, answer = {0};
    node_init(&node, 1);
    node_start(&node);
    conversation_open(&conversation, &node);
    post(&conversation, "definitions?dry_run=true", text, NULL);
    if (post(&conversation, "definitions", text, NULL) / 100 == 2) {
        conversation_play(&conversation, (struct bytes){(uint8_t[]){STEP_KIND(ACT_RESTART, 1), 0, 0}, 3});
        if (web_ask(&conversation, true, BYTES("GET /api/definitions"), &exported) == STATUS_OK)
            cr_assert(post(&conversation, "definitions", buffer_bytes(&exported), &answer) / 100 == 2, "%s",
                      escaped(buffer_bytes(&answer)));
    }
    post(&conversation, "definitions/%2F", text, NULL);
    conversation_close(&conversation);
    node_free(&node);
    buffer_free(&exported);
    buffer_free(&answer);
}

static void seed_definitions(void)
{
    fuzz_seed_bytes(bytes_of(sample_definitions));
    fuzz_seed_bytes(BYTES("\xEF\xBB\xBF# a\n{/* b */ \"queues\": [{\"vhost\": \"/\", \"name\": \"q\"}] // c\n}"));
}

const struct fuzz_target fuzz_definitions = {"definitions", run_definitions, seed_definitions, false};
