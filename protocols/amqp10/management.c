#include "protocols/amqp10/management.h"

enum { REQUEST_CREDIT = 8 };

struct response_link {
    struct amqp10_link link;
    struct ring responses; /* Of struct buffer: those that wait for credit. */
};

static struct management_call *call_of(struct amqp10_link *link)
{
    return CONTAINER_OF(link, struct management_call, link);
}

static struct response_link *responder_of(struct amqp10_link *link)
{
    return CONTAINER_OF(link, struct response_link, link);
}

/* The attached link of that kind with the same name, or NULL. */
static struct amqp10_link *find_half(const struct amqp10_link *link, const struct link_kind *kind)
{
    HASH_EACH (other, &link->session->links, struct amqp10_link, by_handle)
        if (other->kind == kind && other->state == LINK_ATTACHED && bytes_equal(other->name, link->name))
            return other;
    return NULL;
}

static bool attach(struct amqp10_link *link, const struct attach_request *request, struct fault *fault)
{
    struct amqp10_value paired = amqp10_map_find(composite_bytes(&request->attach, ATTACH_PROPERTIES), BYTES("paired"));
    if (paired.code != AMQP10_BOOLEAN || !paired.number)
        return error_set(&fault->err, ERROR_SYNTAX, "Link property 'paired' is not set to boolean value 'true'");
    if (find_half(link, link->kind))
        return error_set(&fault->err, ERROR_INVALID, "the link pair has that half already");
    link->address = bytes_copy(MANAGEMENT_ADDRESS);
    if (link->is_outgoing) {
        link->send_mode = SEND_SETTLED;
        responder_of(link)->responses = RING_OF(struct buffer);
    }
    amqp10_link_accept(link, request, (struct attach_reply){.echoes_properties = true});
    return true;
}

/* ---- Responses ---- */

void management_respond(struct management_call *call, enum management_status status, struct bytes body)
{
    struct amqp10_link *half = find_half(&call->link, &amqp10_responses);
    if (!half)
        return;
    struct buffer *out = &RING_PUSH(&responder_of(half)->responses, struct buffer);
    *out = (struct buffer){0};
    char subject[sizeof "200"];
    snprintf(subject, sizeof subject, "%u", status % 1000U);
    amqp10_add_descriptor(out, SECTION_PROPERTIES);
    struct list_writer fields = list_writer_begin(out, AMQP10_LIST);
    write_nulls(&fields, BARE_SUBJECT);
    write_string(&fields, bytes_of(subject));
    write_nulls(&fields, 1);
    write_encoded(&fields, call->message_id);
    list_writer_end(&fields);
    amqp10_add_descriptor(out, SECTION_APPLICATION);
    fields = list_writer_begin(out, AMQP10_MAP);
    write_string(&fields, BYTES("http:response"));
    write_string(&fields, BYTES("1.1"));
    list_writer_end(&fields);
    amqp10_add_descriptor(out, SECTION_VALUE);
    write_encoded(&(struct list_writer){.out = out}, body);
    amqp10_link_mark_due(half);
}

static void renew_request_credit(struct amqp10_link *link)
{
    struct amqp10_link *half = find_half(link, &amqp10_requests);
    if (half)
        amqp10_link_renew_credit(half);
}

static bool send_response(struct amqp10_link *link)
{
    struct ring *responses = &responder_of(link)->responses;
    struct buffer *first = ring_first(responses);
    if (!first || link->credit == 0) {
        if (link->answer_due)
            amqp10_link_answer_flow(link);
        return false;
    }
    buffer_add(amqp10_begin_delivery(link), buffer_bytes(first));
    buffer_free(first);
    ring_pop(responses);
    amqp10_send_delivery(link, ++link->session->receiver.last_tag, (struct amqp10_body_place){0}, NULL);
    renew_request_credit(link);
    return true;
}

static void release_responses(struct amqp10_link *link)
{
    RING_EACH (response, &responder_of(link)->responses, struct buffer)
        buffer_free(response);
    ring_free(&responder_of(link)->responses);
    if (!link->session->is_ended)
        renew_request_credit(link);
}

const struct link_kind amqp10_responses = {.size = sizeof(struct response_link),
                                           .attach = attach,
                                           .release = release_responses,
                                           .note_flow = amqp10_link_mark_due,
                                           .send_next = send_response};

/* ---- Requests ---- */

static bool receive_request(struct amqp10_link *link, struct bytes payload, struct fault *fault)
{
    struct management_call *call = call_of(link);
    struct amqp10_sections sections;
    if (!find_half(link, &amqp10_responses))
        return error_set(&fault->err, ERROR_INVALID, "received transfer on half open management link pair");
    if (!amqp10_find_sections(&sections, payload))
        return error_set(&fault->err, ERROR_BAD_FRAME, "the request's sections are malformed");
    struct management_request request = {amqp10_list_item(sections.properties, BARE_SUBJECT).bytes,
                                         amqp10_list_item(sections.properties, BARE_TO).bytes,
                                         amqp10_list_item(sections.body, 0)};
    struct scanner in = scanner_of(sections.properties);
    amqp10_scan(&in, &(struct amqp10_value){0});
    bytes_free(call->message_id);
    call->message_id =
        bytes_copy((struct bytes){sections.properties.data, in.failed ? 0 : sections.properties.size - in.rest.size});
    if (!management_handle(call, &request, fault))
        return false;
    amqp10_link_settle(link, (struct delivery_outcome){.type = TYPE_ACCEPTED});
    return true;
}

static size_t count_responses(const struct amqp10_link *link)
{
    struct amqp10_link *half = find_half(link, &amqp10_responses);
    return half ? responder_of(half)->responses.count : 0;
}

static bool attach_requests(struct amqp10_link *link, const struct attach_request *request, struct fault *fault)
{
    /* Whatever a request declares must fit a frame of AMQP 0-9-1. */
    link->message_size_max = MIN(link->message_size_max, 128 * KIB);
    return attach(link, request, fault);
}

static void release_requests(struct amqp10_link *link)
{
    bytes_free(call_of(link)->message_id);
}

const struct link_kind amqp10_requests = {.size = sizeof(struct management_call),
                                          .attach = attach_requests,
                                          .release = release_requests,
                                          .credit = REQUEST_CREDIT,
                                          .receive = receive_request,
                                          .count_outstanding = count_responses};
