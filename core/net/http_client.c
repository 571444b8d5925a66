#include "core/net/http_client.h"

#include <curl/curl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/base/logger.h"

enum { POLL_TIME = 1000 /* Milliseconds. */ };

/* It belongs to the thread from `submitted` to `finished`, except for the first three members. */
struct http_transfer {
    struct http_fetch *fetch; /* NULL once that has been cancelled. */
    struct http_client *client;
    atomic_bool is_cancelled;
    struct list link;
    CURL *curl;
    struct buffer body;
    size_t size_max;
    CURLcode result;
    char detail[CURL_ERROR_SIZE];
};

struct http_client {
    struct reactor *reactor;
    CURLM *multi; /* NULL until the thread has started. */
    pthread_t thread;
    int notifier;
    struct watch watch;
    struct list running; /* The thread's own. */
    pthread_mutex_t lock;
    struct list submitted, finished;
    bool is_closing;
};

/* ---- On the thread ---- */

static size_t collect(char *data, size_t size, size_t count, void *context)
{
    struct http_transfer *transfer = context;
    if (count > transfer->size_max - transfer->body.size)
        return 0;
    buffer_add(&transfer->body, (struct bytes){(const uint8_t *)data, count});
    return count;
}

static void finish(struct http_client *client, struct http_transfer *transfer, CURLcode result)
{
    transfer->result = result;
    curl_multi_remove_handle(client->multi, transfer->curl);
    list_remove(&transfer->link);
    pthread_mutex_lock(&client->lock);
    list_add(&client->finished, &transfer->link);
    pthread_mutex_unlock(&client->lock);
    eventfd_write(client->notifier, 1);
}

/* Returns false once the client is closing. */
static bool take_submitted(struct http_client *client)
{
    pthread_mutex_lock(&client->lock);
    LIST_EACH (transfer, &client->submitted, struct http_transfer, link)
        curl_multi_add_handle(client->multi, transfer->curl);
    list_move_all(&client->running, &client->submitted);
    bool is_closing = client->is_closing;
    pthread_mutex_unlock(&client->lock);
    LIST_EACH (transfer, &client->running, struct http_transfer, link)
        if (transfer->is_cancelled)
            finish(client, transfer, CURLE_ABORTED_BY_CALLBACK);
    return !is_closing;
}

static void *run(void *argument)
{
    struct http_client *client = argument;
    while (take_submitted(client)) {
        curl_multi_perform(client->multi, &(int){0});
        for (const CURLMsg *message; (message = curl_multi_info_read(client->multi, &(int){0}));) {
            char *transfer;
            curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
            finish(client, (struct http_transfer *)transfer, message->data.result);
        }
        curl_multi_poll(client->multi, NULL, 0, POLL_TIME, NULL);
    }
    return NULL;
}

/* ---- On the loop ---- */

static void report(struct http_transfer *transfer, struct http_fetch *fetch)
{
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    fetch->status = transfer->result == CURLE_OK ? (int)status : 0;
    if (transfer->result == CURLE_WRITE_ERROR)
        error_format(&fetch->err, ERROR_UNAVAILABLE, "the answer has more than %zu bytes", transfer->size_max);
    else if (transfer->result != CURLE_OK)
        error_format(&fetch->err, ERROR_UNAVAILABLE, "%s",
                     transfer->detail[0] ? transfer->detail : curl_easy_strerror(transfer->result));
    fetch->body = transfer->body;
    transfer->body = (struct buffer){0};
    fetch->transfer = NULL;
    loop_defer(&transfer->client->reactor->loop, &fetch->done);
}

static void take_finished(struct task *task)
{
    struct http_client *client = CONTAINER_OF(task, struct http_client, watch.task);
    struct list finished;
    list_init(&finished);
    eventfd_read(client->notifier, &(eventfd_t){0});
    pthread_mutex_lock(&client->lock);
    list_move_all(&finished, &client->finished);
    pthread_mutex_unlock(&client->lock);
    LIST_EACH (transfer, &finished, struct http_transfer, link) {
        if (transfer->fetch)
            report(transfer, transfer->fetch);
        curl_easy_cleanup(transfer->curl);
        buffer_free(&transfer->body);
        free(transfer);
    }
}

static void start_thread(struct http_client *client)
{
    sigset_t all, before;
    sigfillset(&all);
    client->multi = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : NULL;
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!client->multi || pthread_create(&client->thread, NULL, run, client) != 0)
        logger_fatal("cannot start the HTTP client");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    watch_descriptor(&client->watch, client->reactor, client->notifier, take_finished);
}

static void set_tls(CURL *curl, const struct tls_options *tls)
{
    if (tls->authority_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, tls->authority_file);
    curl_easy_setopt(curl, CURLOPT_SSLCERT, tls->certificate_file);
    curl_easy_setopt(curl, CURLOPT_SSLKEY, tls->key_file);
    curl_easy_setopt(curl, CURLOPT_KEYPASSWD, tls->password ? tls->password : "");
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, (long)tls->verify_peer);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, tls->verify_peer ? 2L : 0L);
}

void http_client_get(struct http_client *client, struct http_fetch *fetch, const struct fetch_options *options)
{
    if (!client->multi)
        start_thread(client);
    http_fetch_end(fetch);
    struct http_transfer *transfer = fetch->transfer = xmalloc(sizeof *transfer);
    CURL *curl = curl_easy_init();
    *transfer = (struct http_transfer){.fetch = fetch, .client = client, .curl = curl, .size_max = options->size_max};
    curl_easy_setopt(curl, CURLOPT_URL, options->url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERNAME, options->user);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, options->password);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)options->timeout);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->detail);
    curl_easy_setopt(curl, CURLOPT_PRIVATE, transfer);
    set_tls(curl, options->tls);
    pthread_mutex_lock(&client->lock);
    list_add(&client->submitted, &transfer->link);
    pthread_mutex_unlock(&client->lock);
    curl_multi_wakeup(client->multi);
}

void http_fetch_end(struct http_fetch *fetch)
{
    struct http_transfer *transfer = fetch->transfer;
    if (transfer) {
        transfer->fetch = NULL;
        transfer->is_cancelled = true;
        curl_multi_wakeup(transfer->client->multi);
    }
    task_cancel(&fetch->done);
    buffer_free(&fetch->body);
    *fetch = (struct http_fetch){.done.run = fetch->done.run};
}

struct http_client *http_client_open(struct reactor *reactor)
{
    struct http_client *client = xmalloc(sizeof *client);
    *client = (struct http_client){
        .reactor = reactor, .notifier = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), .lock = PTHREAD_MUTEX_INITIALIZER};
    if (client->notifier < 0)
        logger_fatal("cannot start the HTTP client: no descriptor is left");
    list_init(&client->running);
    list_init(&client->submitted);
    list_init(&client->finished);
    return client;
}

void http_client_close(struct http_client *client)
{
    if (!client)
        return;
    if (client->multi) {
        pthread_mutex_lock(&client->lock);
        client->is_closing = true;
        pthread_mutex_unlock(&client->lock);
        curl_multi_wakeup(client->multi);
        pthread_join(client->thread, NULL);
        take_finished(&client->watch.task);
        watch_stop(&client->watch);
        curl_multi_cleanup(client->multi);
    }
    close(client->notifier);
    free(client);
}
