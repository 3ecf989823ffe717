// What C++ and POSIX code asks of the firmware. It also builds for the host, whose results are the reference.
#include <stddef.h>
#include <stdint.h>

struct alignas(16) Opaque { char bytes[256]; };
extern "C" {
int puts(const char *);
int _setjmp(Opaque *) __attribute__((returns_twice));
[[noreturn]] void _longjmp(Opaque *, int);
int pthread_create(uintptr_t *, Opaque *, void *(*)(void *), void *), pthread_join(uintptr_t, void **);
int pthread_attr_init(Opaque *), pthread_attr_setstacksize(Opaque *, size_t), pthread_once(int *, void (*)());
int pthread_mutexattr_init(Opaque *), pthread_mutexattr_settype(Opaque *, int), pthread_mutex_init(Opaque *, Opaque *);
int pthread_mutex_lock(Opaque *), pthread_mutex_trylock(Opaque *), pthread_mutex_unlock(Opaque *);
int pthread_cond_wait(Opaque *, Opaque *), pthread_cond_broadcast(Opaque *);
int pthread_barrier_init(Opaque *, Opaque *, unsigned), pthread_barrier_wait(Opaque *);
int sem_init(Opaque *, int, unsigned), sem_wait(Opaque *), sem_post(Opaque *);
uintptr_t pthread_self();
}
namespace std {
enum class align_val_t : size_t {};
}

struct Noisy {
  const char *name;
  ~Noisy() { puts(name); }
};
#ifdef __hexagon__
static Noisy first{"first"}, second{"second"};
#endif
extern "C" void make_a_static() { static Noisy third{"third"}; }

struct Root { virtual ~Root() {} int root; };
struct Left : virtual Root { int left; };
struct Right : virtual Root { int right; };
struct Other { virtual ~Other() {} };
struct Child : Other {};
struct Twin : Other {};
struct Hidden { virtual ~Hidden() {} };
struct alignas(8192) Diamond : Left, Right, Child, Twin, private Hidden {
  Hidden *hidden() { return this; }
};

template <class To, class From> __attribute__((noinline)) static int cast(From *from, void *expected) {
  asm volatile("" : "+r"(from));
  To *to = dynamic_cast<To *>(from);
  return !to ? 0 : to == expected ? 1 : 2;
}

extern "C" int casts(int *out) {
  Diamond *whole = new Diamond;
  Left *left = new Left;
  Other *of_twin = (Twin *)whole;
  *out++ = (uintptr_t)whole % 8192;
  *out++ = cast<Diamond, Root>(whole, whole);
  *out++ = cast<Right, Left>(whole, (Right *)whole);
  *out++ = cast<Right, Left>(left, nullptr);
  *out++ = cast<Left, Root>(left, left);
  *out++ = cast<Other, Left>(whole, nullptr);
  *out++ = cast<Twin>(of_twin, (Twin *)whole);
  *out++ = cast<Child>(of_twin, (Child *)whole);
  *out++ = cast<Hidden, Root>(whole, nullptr);
  *out++ = cast<Diamond>(whole->hidden(), whole);
  delete whole, delete left;
  return 0;
}

static Opaque place;
__attribute__((noinline)) static void dive(int depth, int value) {
  volatile int kept[9] = {depth};
  depth ? dive(depth - 1, value) : _longjmp(&place, value);
  kept[1] = 1;
}

extern "C" int jumps(int *out) {
  for (volatile int value = 0; value < 3; value = value + 1) {
    if (int got = _setjmp(&place)) out[value] = got;
    else dive(4, 7 * value);
  }
  return 0;
}

static Opaque mutex, condition, barrier, semaphore;
static int once, setups, constructions, arrived, last_ones;
static uintptr_t selves[3];

static int slowly(int *counter) {
  int before = *(volatile int *)counter;
  for (volatile int i = 0; i < 3000; i = i + 1) {}
  return *counter = before + 1;
}

static void *work(void *argument) {
  static int constructed = slowly(&constructions);
  pthread_once(&once, [] { slowly(&setups); });
  selves[(uintptr_t)argument] = pthread_self();
  pthread_mutex_lock(&mutex);
  slowly(&arrived);
  pthread_cond_broadcast(&condition);
  while (arrived < 3) pthread_cond_wait(&condition, &mutex);
  pthread_mutex_unlock(&mutex);
  if (pthread_barrier_wait(&barrier) == -1) last_ones++;
  sem_post(&semaphore);
  return (char *)argument + 10 * constructed + 100 * setups;
}

extern "C" int threads(int *out) {
  Opaque attributes;
  uintptr_t ids[3];
  pthread_attr_init(&attributes), pthread_attr_setstacksize(&attributes, 1 << 18);
  pthread_barrier_init(&barrier, nullptr, 3), sem_init(&semaphore, 0, 0);
  for (uintptr_t i = 0; i < 3; i++) *out++ = pthread_create(ids + i, i ? &attributes : nullptr, work, (void *)i);
  for (int i = 0; i < 3; i++) sem_wait(&semaphore);
  *out++ = arrived, *out++ = last_ones, *out++ = constructions, *out++ = setups;
  for (int i = 0; i < 3; i++) {
    void *result;
    *out++ = pthread_join(ids[i], &result);
    *out++ = (uintptr_t)result;
    *out++ = selves[i] == ids[i] && selves[i] != pthread_self();
  }
#ifdef __hexagon__
  const int recursive = 2;
#else
  const int recursive = 1;
#endif
  pthread_mutexattr_init(&attributes), pthread_mutexattr_settype(&attributes, recursive);
  for (int i = 0; i < 2; i++) {
    pthread_mutex_init(&mutex, i ? &attributes : nullptr), pthread_mutex_lock(&mutex);
    *out++ = pthread_mutex_trylock(&mutex);
  }
  return 0;
}

extern "C" int helpers(int *out) {
  volatile float _Complex a = {3, -7}, b = {0.5, 2};
  volatile double _Complex c = {3, -7}, d = {0.5, 2};
  volatile float x = 1.1f;
  volatile int n = -13;
  float _Complex single = a / b;
  double _Complex twice = c / d;
  *out++ = __real__ single * 1000, *out++ = __imag__ single * 1000;
  *out++ = __real__ twice * 1e8, *out++ = __imag__ twice * 1e8;
  *out++ = __builtin_powif(x, n) * 1e9f, *out++ = __builtin_powi(x, -n) * 1e8;
  return 0;
}

extern "C" int refuse(int code) {
  Noisy unwound{"unwound"};
  if (code) throw code;
  return 5;
}
