/* SoftHSM, with the habits of other PKCS#11 modules. A file of a habit's name turns it on. */

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long word;
typedef word (*function)();
struct attribute { word type; unsigned char *value; word len; };
static struct functions { unsigned char version[2]; function at[68]; } *real, own;

enum { TOKEN_INFO = 6, CLOSE_SESSION = 13, LOGIN = 18, SIGN_INIT = 42, GENERATE_PAIR = 59 };
enum { FLAGS_OFFSET = 96, FINAL_TRY = 0x20000, PRIVATE = 2, VALUE_INVALID = 0x13 };
enum { PIN_INCORRECT = 0xA0, COUNT_LOW = 0x10000 };

static int has(const char *habit) { return access(habit, F_OK) == 0; }

static word token_info(word slot, char *info) {
    word status = real->at[TOKEN_INFO](slot, info);
    if (has("final-try")) *(word *)(info + FLAGS_OFFSET) |= FINAL_TRY;
    if (has("count-low")) *(word *)(info + FLAGS_OFFSET) |= COUNT_LOW;
    return status;
}

static word login(word session, word user, void *pin, word len) {
    FILE *log = fopen("logins", "a");
    fputc('.', log);
    fclose(log);
    if (unlink("killed") == 0) raise(SIGKILL);
    return has("new-pin") ? PIN_INCORRECT : real->at[LOGIN](session, user, pin, len);
}

static word sign_init(word session, void *mechanism, word key) {
    if (unlink("expired") == 0) real->at[CLOSE_SESSION](session);
    return real->at[SIGN_INIT](session, mechanism, key);
}

static word generate_pair(word session, void *mechanism, struct attribute *public, word count,
                          void *secret, word secret_count, word *one, word *other) {
    for (word at = 0; at < count; at++)
        if (public[at].type == PRIVATE && has(*public[at].value ? "no-private" : "no-public"))
            return VALUE_INVALID;
    return real->at[GENERATE_PAIR](session, mechanism, public, count, secret, secret_count, one, other);
}

word C_GetFunctionList(struct functions **list) {
    function get = (function)dlsym(dlopen(SOFTHSM, RTLD_NOW), "C_GetFunctionList");
    word status = get(&real);
    memcpy(&own, real, sizeof own);
    own.at[TOKEN_INFO] = token_info;
    own.at[LOGIN] = login;
    own.at[SIGN_INIT] = sign_init;
    own.at[GENERATE_PAIR] = generate_pair;
    *list = &own;
    return status;
}
