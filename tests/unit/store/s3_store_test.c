/* The S3 back end against a server on loopback that gives prepared answers. */
#include "store/object/s3_store.h"

#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <pthread.h>
#include <unistd.h>

#include "support/captured_log.h"
#include "support/objects.h"

#define REFUSAL(status, code) status "\r\n\r\n<Error><Code>" code "</Code><Message>Why</Message></Error>"
#define PARTIAL(range, body) "206 P\r\nContent-Range: bytes " range "\r\n\r\n" body
#define STORED "200 OK\r\nETag: \"1\"\r\n\r\n"

static struct object_bench bench;
static char path[] = "/tmp/leveret-credentials-XXXXXX", received[4096];
static int listener;
static pthread_t server;

static void write_credentials(const char *token)
{
    FILE *file = fopen(path, "w");
    fprintf(file, "[default]\naws_access_key_id=id\naws_secret_access_key=secret\naws_session_token=%s\n", token);
    fclose(file);
}

static void set_up(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    listener = socket(AF_INET, SOCK_STREAM, 0);
    cr_assert(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 64) == 0);
    cr_assert_eq(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}), 0);
    struct object_name endpoint = object_name_of("http://127.0.0.1:%d", ntohs(address.sin_port));
    clearenv();
    close(mkstemp(path));
    write_credentials("first-token");
    reactor_open(&bench.reactor);
    bench.store = s3_store_open(&bench.reactor, &(struct s3_options){.location = {endpoint.text, "r", "b", "p", true},
                                                                     .credentials_file = path});
}

static void tear_down(void)
{
    objects_close(&bench);
    close(listener);
    unlink(path);
}

TestSuite(s3_store, .init = set_up, .fini = tear_down);

/* Reads until the request has the text, or the connection ends. */
static void receive_until(int connection, const char *text)
{
    size_t size = strlen(received);
    for (ssize_t got = 1; got > 0 && !strstr(received, text); size += (size_t)got)
        got = read(connection, received + size, sizeof received - 1 - size);
}

static int accept_request(void)
{
    int connection = accept(listener, NULL, NULL);
    memset(received, 0, sizeof received);
    receive_until(connection, "\r\n\r\n");
    return connection;
}

static void answer_request(int connection, const char *answer)
{
    if (strncmp(received, "PUT", 3) == 0) {
        dprintf(connection, "HTTP/1.1 100 Continue\r\n\r\n");
        receive_until(connection, "\r\n\r\nabc");
    }
    if (answer)
        dprintf(connection, "HTTP/1.1 %s", answer);
}

static void *serve_once(void *answer)
{
    int connection = accept_request();
    answer_request(connection, answer);
    close(connection);
    return NULL;
}

static enum error_code attempt(enum object_operation operation)
{
    if (operation == OBJECT_PUT)
        return objects_put(&bench, "s/1", "abc");
    if (operation == OBJECT_GET)
        return objects_get(&bench, "s/1", 2, 3);
    return operation == OBJECT_LIST ? objects_list(&bench, "s/", "") : objects_delete(&bench, "s/1");
}

static enum error_code exchange(enum object_operation operation, const char *answer)
{
    cr_assert_eq(pthread_create(&server, NULL, serve_once, (void *)answer), 0);
    enum error_code code = attempt(operation);
    pthread_join(server, NULL);
    return code;
}

Test(s3_store, only_a_missing_or_short_object_is_more_than_unavailable)
{
    static const struct {
        enum object_operation operation;
        enum error_code code;
        const char *answer, *text;
    } cases[] = {
        {OBJECT_GET, ERROR_NONE, PARTIAL("2-4/9", "cde"), ""},
        {OBJECT_GET, ERROR_NOT_FOUND, REFUSAL("404 N", "NoSuchKey"), "status 404: NoSuchKey: Why"},
        {OBJECT_GET, ERROR_INVALID, REFUSAL("416 R", "InvalidRange"), "status 416"},
        {OBJECT_GET, ERROR_INVALID, PARTIAL("2-3/4", "cd"), "only 4 bytes"},
        {OBJECT_GET, ERROR_UNAVAILABLE, PARTIAL("2-4/9", "cd"), "not the range"},
        {OBJECT_GET, ERROR_UNAVAILABLE, PARTIAL("0-2/9", "abc"), "not the range"},
        {OBJECT_GET, ERROR_UNAVAILABLE, PARTIAL("2-5/9", "cdef"), "more than 3 bytes"},
        {OBJECT_GET, ERROR_UNAVAILABLE, "200 OK\r\n\r\nabc", "ignored the Range"},
        {OBJECT_GET, ERROR_UNAVAILABLE, REFUSAL("404 N", "NoSuchBucket"), "NoSuchBucket"},
        {OBJECT_GET, ERROR_UNAVAILABLE, REFUSAL("503 S", "NoSuchKey"), "status 503"},
        {OBJECT_GET, ERROR_UNAVAILABLE, "404 N\r\n\r\n<html>", "status 404"},
        {OBJECT_GET, ERROR_UNAVAILABLE, "301 M\r\nLocation: /elsewhere\r\n\r\n", "status 301"},
        {OBJECT_PUT, ERROR_NONE, STORED, ""},
        {OBJECT_PUT, ERROR_UNAVAILABLE, "200 OK\r\n\r\n", "not one of S3"},
        {OBJECT_PUT, ERROR_UNAVAILABLE, REFUSAL("200 OK", "InternalError"), "InternalError"},
        {OBJECT_DELETE, ERROR_NONE, "204 N\r\n\r\n", ""},
        {OBJECT_DELETE, ERROR_NONE, REFUSAL("404 N", "NoSuchKey"), ""},
        {OBJECT_DELETE, ERROR_UNAVAILABLE, REFUSAL("403 F", "AccessDenied"), "status 403: AccessDenied"},
        {OBJECT_LIST, ERROR_UNAVAILABLE, "200 OK\r\n\r\ngarbage", "status 200: the listing is not valid"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        cr_assert_eq(exchange(cases[i].operation, cases[i].answer), cases[i].code, "%s", cases[i].answer);
        assert_contains(bench.last->err.text, "%s", cases[i].text);
    }
}

Test(s3_store, a_put_is_signed_with_both_hashes_and_the_latest_token)
{
    cr_assert_eq(exchange(OBJECT_PUT, STORED), ERROR_NONE);
    assert_contains(received, "PUT /b/p/s/1 HTTP/1.1");
    assert_contains(received, "Content-MD5: kAFQmDzST7DWlj99KOF/cg==");
    assert_contains(received, "x-amz-content-sha256: ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_contains(received, "content-md5;host;x-amz-content-sha256;x-amz-date;x-amz-security-token");
    write_credentials("other-token");
    exchange(OBJECT_GET, "400 B\r\n\r\n<Error><Code>Bad</Code><Message>It is other-token</Message></Error>");
    assert_contains(received, "x-amz-security-token: other-token");
    cr_assert_str_eq(bench.last->err.text, "cannot read s/1 in the object store: status 400: Bad");
    unlink(path);
    cr_assert_eq(attempt(OBJECT_GET), ERROR_UNAVAILABLE);
    assert_contains(bench.last->err.text, "no credentials: %s", path);
}

static void *close_reused_connection(void *unused)
{
    int connection = accept_request();
    answer_request(connection, "204 N\r\n\r\n");
    memset(received, 0, sizeof received);
    receive_until(connection, "\r\n\r\n");
    /* Any answer, an interim one too, would tell the client that the connection was alive. */
    receive_until(connection, "\r\n\r\nabc");
    close(connection);
    return serve_once(STORED);
}

Test(s3_store, a_put_is_sent_again_if_a_reused_connection_closes)
{
    cr_assert_eq(pthread_create(&server, NULL, close_reused_connection, NULL), 0);
    cr_assert_eq(attempt(OBJECT_DELETE), ERROR_NONE);
    cr_assert_eq(attempt(OBJECT_PUT), ERROR_NONE, "%s", bench.last->err.text);
    pthread_join(server, NULL);
    assert_contains(received, "\r\n\r\nabc");
}

Test(s3_store, closing_ends_the_attempts_that_are_under_way)
{
    for (int i = 0; i < 20; i++) {
        struct object_name name = object_name_of("s/%d", i);
        struct object_request *request = i % 2 ? object_get(name, 0, 1) : object_put(name);
        object_store_submit(bench.store, request, NULL);
        object_request_release(&request);
        if (i == 10)
            reactor_turn(&bench.reactor);
    }
}
