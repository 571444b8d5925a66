#include "process/program.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/literals.h"

enum { HANG_SECONDS = 300, POLL_MICROSECONDS = 5000, EXIT_NOT_RUN = 127 };

static const char *keep_text(struct buffer *text)
{
    buffer_add_u8(text, 0);
    return (const char *)literal_keep(text).data;
}

static const char *read_text(const char *path)
{
    FILE *file = fopen(path, "re");
    cr_assert_not_null(file, "cannot read %s", path);
    struct buffer text = {0};
    for (size_t got = 1; got > 0; text.size += got)
        got = fread(buffer_reserve(&text, KIB), 1, KIB, file);
    fclose(file);
    return keep_text(&text);
}

static const char *read_log(const struct program *program)
{
    return read_text(program_path(program, "log"));
}

const char *program_path(const struct program *program, const char *name)
{
    struct buffer path = {0};
    buffer_format(&path, "%s/%s", program->directory, name);
    return keep_text(&path);
}

unsigned program_configure(const struct program *program, const char *format, ...)
{
    const char *path = program_path(program, "leveret.conf");
    FILE *file = fopen(path, "ae");
    cr_assert_not_null(file);
    unsigned line = 1;
    for (const char *at = read_text(path); *at; at++)
        line += *at == '\n';
    va_list args;
    va_start(args, format);
    vfprintf(file, format, args);
    va_end(args);
    cr_assert(fputc('\n', file) != EOF && fclose(file) == 0);
    return line;
}

void program_init(struct program *program)
{
    alarm(HANG_SECONDS);
    signal(SIGPIPE, SIG_IGN);
    *program = (struct program){.directory = P_tmpdir "/leveret-test-XXXXXX"};
    cr_assert_not_null(mkdtemp(program->directory));
    program->data_directory = program_path(program, "data");
    program_configure(program, "%s", read_text(LOOPBACK_CONF));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

void program_free(struct program *program)
{
    if (program->pid)
        program_stop(program);
    cr_assert_eq(nftw(program->directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

void program_launch(struct program *program)
{
    const char *config = program_path(program, "leveret.conf");
    int log = open(program_path(program, "log"), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    cr_assert(log >= 0 && !program->pid);
    program->pid = fork();
    if (program->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(log, STDERR_FILENO);
        closefrom(STDERR_FILENO + 1);
        execl(LEVERET_PROGRAM, "leveret", "--data-dir", program->data_directory, "--config", config, (char *)NULL);
        _exit(EXIT_NOT_RUN);
    }
    close(log);
    cr_assert_gt(program->pid, 0);
}

/* `expected` is a status as waitpid() gives it. Returns the log. */
static const char *reap(struct program *program, int expected)
{
    int status = 0;
    cr_assert(program->pid > 0 && waitpid(program->pid, &status, 0) == program->pid);
    program->pid = 0;
    const char *log = read_log(program);
    /* A sanitizer exits with 1, as a refused start does. */
    bool clean = !strstr(log, "Sanitizer") && !strstr(log, "runtime error");
    cr_assert(status == expected && clean, "the broker ended with wait status %#x:\n%s", status, log);
    return log;
}

const char *program_await_log(struct program *program, const char *text)
{
    for (;; usleep(POLL_MICROSECONDS)) {
        bool ended = waitpid(program->pid, NULL, WNOHANG) != 0;
        const char *log = read_log(program), *found = strstr(log, text);
        if (ended) {
            program->pid = 0;
            cr_assert_fail("the broker has ended, while \"%s\" was awaited:\n%s", text, log);
        }
        if (found && strchr(found, '\n'))
            return found + strlen(text);
    }
}

int program_port(struct program *program, const char *kind)
{
    char text[64];
    snprintf(text, sizeof text, "started %s listener on 127.0.0.1:", kind);
    return (int)strtol(program_await_log(program, text), NULL, 10);
}

void program_start(struct program *program)
{
    program_launch(program);
    program_await_log(program, "Server startup complete");
}

const char *program_start_refused(struct program *program)
{
    program_launch(program);
    const char *log = reap(program, W_EXITCODE(EXIT_FAILURE, 0));
    cr_assert_null(strstr(log, "TCP listener on "), "%s", log);
    return log;
}

void program_signal(const struct program *program, int signal)
{
    cr_assert(program->pid > 0 && kill(program->pid, signal) == 0);
}

void program_await_exit(struct program *program)
{
    reap(program, W_EXITCODE(EXIT_SUCCESS, 0));
}

void program_stop(struct program *program)
{
    program_signal(program, SIGTERM);
    program_await_exit(program);
}

void program_kill(struct program *program)
{
    program_signal(program, SIGKILL);
    reap(program, W_EXITCODE(0, SIGKILL));
}
