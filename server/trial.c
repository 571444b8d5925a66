#include "server/trial.h"

#include <errno.h>
#include <ftw.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/logger.h"
#include "core/json/document.h"
#include "core/net/control_socket.h"
#include "server/server.h"
#include "server/services/service.h"

/* Saves the definitions of the broker that runs on the real data directory. Returns false if there is none. */
static bool save_current_definitions(const char *data_directory, const char *path)
{
    enum { TIMEOUT_SECONDS = 60 };
    int control = control_socket_connect(data_directory);
    if (control < 0)
        return false;
    setsockopt(control, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = TIMEOUT_SECONDS}, sizeof(struct timeval));
    dprintf(control, "GET /api/definitions HTTP/1.0\r\n\r\n");
    FILE *stream = xcheck(fdopen(control, "r")), *file = xcheck(fopen(path, "we"));
    struct buffer answer = {0};
    bool was_read = file_read_stream(&answer, stream, "", DOCUMENT_SIZE_MAX, &(struct error){0});
    buffer_add_u8(&answer, 0);
    const char *text = (const char *)answer.data, *body = strstr(text, "\r\n\r\n");
    bool ok =
        was_read && body && bytes_start_with(bytes_of(strchrnul(text, ' ')), BYTES(" 200")) && fputs(body, file) >= 0;
    ok = fclose(file) == 0 && ok;
    fclose(stream);
    buffer_free(&answer);
    return ok;
}

/* A file may refer to a vhost or a user that only the real broker has. */
static bool import_current_definitions(struct server *server)
{
    struct ring paths = RING_OF(char *);
    char *path = RING_PUSH(&paths, char *) = xformat("%s/current.json", server->data_directory);
    bool ok = save_current_definitions(server->trial_of, path) && server_import(server, &paths, &(struct error){0});
    file_list_free(&paths);
    return ok;
}

bool trial_check(struct server *server, struct error *err)
{
    return ports_check(server, err) && (server_load_definitions(server, err) ||
                                        (import_current_definitions(server) && server_load_definitions(server, err)));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

bool trial_run(const struct config *config, const char *data_directory, struct error *err)
{
    enum { OPEN_DIRECTORIES_MAX = 8 };
    const char *parent = getenv("TMPDIR");
    char *directory = xformat("%s/leveret-check-XXXXXX", parent && *parent ? parent : "/tmp");
    bool exists =
        mkdtemp(directory) || error_set(err, ERROR_INTERNAL, "cannot create %s: %s", directory, strerror(errno));
    logger_set_level(LOGGER_WARNING);
    bool ok = exists && cluster_link_check(&config->cluster, err) && server_run(config, directory, data_directory, err);
    if (exists)
        nftw(directory, remove_entry, OPEN_DIRECTORIES_MAX, FTW_DEPTH | FTW_PHYS);
    free(directory);
    return ok;
}
