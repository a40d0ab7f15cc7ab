/* Drops shapes on a floor, joins some, lets them sleep, queries them and takes them away, with both indexes. */
#include <assert.h>
#include <stdlib.h>
#include "chipmunk/chipmunk.h"
#include "chipmunk/cpMarch.h"
#include "chipmunk/cpPolyline.h"

enum { BODIES = 12 };

static cpBool begin(cpArbiter *arbiter, cpSpace *space, void *touching) {
    assert(cpArbiterGetContactPointSet(arbiter).count <= 2);
    ++*(int *)touching;
    return cpTrue;
}

static void separate(cpArbiter *arbiter, cpSpace *space, void *touching) { --*(int *)touching; }
static void count_shape(cpShape *shape, void *count) { ++*(int *)count; }
static void count_hit(cpShape *shape, cpVect point, cpVect normal, cpFloat alpha, void *count) { ++*(int *)count; }

static void drop_shape(cpBody *body, cpShape *shape, void *space) {
    cpSpaceRemoveShape(space, shape);
    cpShapeFree(shape);
}

static void drop_joint(cpBody *body, cpConstraint *joint, void *space) {
    cpSpaceRemoveConstraint(space, joint);
    cpConstraintFree(joint);
}

static void drop_body(cpSpace *space, void *body, void *unused) {
    cpBodyEachConstraint(body, drop_joint, space);
    cpBodyEachShape(body, drop_shape, space);
    cpSpaceRemoveBody(space, body);
    cpBodyFree(body);
}

static void drop_later(cpBody *body, void *space) { cpSpaceAddPostStepCallback(space, drop_body, body, NULL); }

static cpBody *add_body(cpSpace *space, int i) {
    cpVect corners[] = {{-1, -1}, {1, -1}, {0, 0}, {1.2, 0.4}, {0, 1}, {-1.2, 0.4}, {0.3, 0.2}, {0.8, 0.9}};
    cpBody *body = cpSpaceAddBody(space, cpBodyNew(0, 0));
    cpBodySetPosition(body, cpv(i % 4 * 3 + i * 0.02, 1.1 + i / 4 * 2.1));
    cpShape *shape = i % 4 == 0   ? cpBoxShapeNew(body, 2, 2, 0)
                     : i % 4 == 1 ? cpPolyShapeNew(body, 8, corners, cpTransformIdentity, 0.05)
                     : i % 3      ? cpCircleShapeNew(body, 1, cpvzero)
                                  : cpSegmentShapeNew(body, cpv(-1, 0), cpv(1, 0), 0.8);
    cpShapeSetDensity(cpSpaceAddShape(space, shape), 1);
    cpShapeSetFriction(shape, 0.8);
    return body;
}

static void simulate(cpBool hashed) {
    cpSpace *space = cpSpaceNew();
    cpSpaceSetGravity(space, cpv(0, -10));
    cpSpaceSetIterations(space, 4);
    cpSpaceSetSleepTimeThreshold(space, 0.2);
    int touching = 0, found = 0;
    cpCollisionHandler *handler = cpSpaceAddCollisionHandler(space, 0, 0);
    handler->beginFunc = begin;
    handler->separateFunc = separate;
    handler->userData = &touching;
    cpShape *floor = cpSpaceAddShape(space, cpSegmentShapeNew(cpSpaceGetStaticBody(space), cpv(-20, -1), cpv(30, -1), 1));
    cpShapeSetFriction(floor, 1);
    cpBody *bodies[BODIES];
    for (int i = 0; i < BODIES; i++) bodies[i] = add_body(space, i);
    if (hashed) cpSpaceUseSpatialHash(space, 3, 50);
    cpSpaceAddConstraint(space, cpPinJointNew(bodies[0], bodies[4], cpvzero, cpvzero));
    cpSpaceAddConstraint(space, cpDampedSpringNew(bodies[9], bodies[10], cpvzero, cpvzero, 3, 5, 1));
    cpSpaceAddConstraint(space, cpSlideJointNew(bodies[10], bodies[11], cpvzero, cpvzero, 1, 4));
    cpSpaceAddConstraint(space, cpPivotJointNew(bodies[5], bodies[9], cpv(3, 4)));
    for (int step = 0; step < 50; step++) {
        cpSpaceStep(space, 1.0 / 30);
        if (step % 16 == 15) {
            drop_body(space, bodies[step / 4], NULL);
            bodies[step / 4] = add_body(space, 12 + step / 16);
        }
        if (step == 35) cpBodySetType(bodies[1], CP_BODY_TYPE_STATIC);
        if (step == 40) cpBodyApplyImpulseAtLocalPoint(bodies[0], cpv(2, 8), cpvzero);
    }
    for (int i = 0; i < BODIES; i++) assert(cpBodyGetPosition(bodies[i]).y > 0);
    cpSpaceBBQuery(space, cpBBNew(-30, -5, 40, 30), CP_SHAPE_FILTER_ALL, count_shape, &found);
    assert(found == BODIES + 1 && touching > 3);
    cpSpaceSegmentQuery(space, cpv(-5, 1), cpv(15, 1), 0.1, CP_SHAPE_FILTER_ALL, count_hit, &found);
    assert(found > BODIES + 2);
    assert(cpSpacePointQueryNearest(space, cpv(-18, 0.5), 2, CP_SHAPE_FILTER_ALL, NULL) == floor);
    cpSpaceEachBody(space, drop_later, space);
    drop_shape(NULL, floor, space);
    cpSpaceFree(space);
}

static cpFloat two_hills(cpVect at, void *unused) {
    return 1 / (1 + cpvdistsq(at, cpv(-1.5, 0))) + 1 / (1 + cpvdistsq(at, cpv(1.5, 0.5)));
}

static void outline(void) {
    cpPolylineSet *set = cpPolylineSetNew();
    cpMarchSoft(cpBBNew(-5, -5, 5, 5), 24, 24, 0.45, (cpMarchSegmentFunc)cpPolylineSetCollectSegment, set, two_hills, NULL);
    assert(set->count == 1 && cpPolylineIsClosed(set->lines[0]));
    cpPolyline *simple = cpPolylineSimplifyCurves(set->lines[0], 0.05), *hull = cpPolylineToConvexHull(simple, 0);
    assert(hull->count < simple->count && simple->count < set->lines[0]->count);
    cpPolylineFree(hull);
    cpPolylineFree(simple);
    cpPolylineSetFree(set, cpTrue);
}

int main(void) {
    simulate(cpFalse);
    outline();
    simulate(cpTrue);
    return 0;
}
