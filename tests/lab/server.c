/* The lab guests' HTTP server. GET /CPU_MS/BLOCKS/DATA_MIB computes for CPU_MS, and reads BLOCKS
 * random 1 MiB blocks from the first DATA_MIB of a disk, through the page cache.
 *
 * Work is measured in the thread's CPU time, not in instructions, because an emulated CPU's speed
 * changes with whatever else the build machine is doing. */
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK = 1 << 20, READ_AHEAD = 128 << 10 };

static int disk;

static double cpu_time_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void compute(int duration_ms) {
    for (double end_ms = cpu_time_ms() + duration_ms; cpu_time_ms() < end_ms;)
        for (volatile int i = 0; i < 50000; i++) {}
}

static int read_block(off_t start) {
    char byte;
    for (off_t at = start; at < start + BLOCK; at += READ_AHEAD)
        posix_fadvise(disk, at, READ_AHEAD, POSIX_FADV_WILLNEED);
    for (off_t at = start; at < start + BLOCK; at += READ_AHEAD)
        if (pread(disk, &byte, 1, at) != 1) return 0;
    return 1;
}

static void *serve(void *argument) {
    FILE *client = argument;
    char line[256];
    int cpu_ms = 0, blocks = 0, data_mib = 1;
    while (fgets(line, sizeof line, client)) {
        sscanf(line, "GET /%d/%d/%d", &cpu_ms, &blocks, &data_mib);
        if (line[0] != '\r') continue;
        int ok = 1;
        compute(cpu_ms);
        for (int i = 0; i < blocks; i++) ok &= read_block((off_t)(random() % data_mib) * BLOCK);
        dprintf(fileno(client), "HTTP/1.1 %d -\r\nContent-Length: 0\r\n\r\n", ok ? 200 : 500);
    }
    fclose(client);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    signal(SIGPIPE, SIG_IGN);
    while ((disk = open(argv[1], O_RDONLY)) < 0) sleep(1);
    posix_fadvise(disk, 0, 0, POSIX_FADV_RANDOM);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(80)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 64)) return 1;
    for (pthread_t thread;;) {
        FILE *client = fdopen(accept(listener, NULL, NULL), "r");
        if (client && !pthread_create(&thread, NULL, serve, client)) pthread_detach(thread);
    }
}
