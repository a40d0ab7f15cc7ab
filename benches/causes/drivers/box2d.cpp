// Drops shapes on uneven ground, joins some, fires a bullet at them, queries them and takes them away.
#include <cassert>

#include "Box2D/Box2D.h"

struct Observer : b2ContactListener, b2QueryCallback, b2RayCastCallback {
    int touching = 0, found = 0, hit = 0;
    void BeginContact(b2Contact* contact) override {
        b2WorldManifold manifold;
        contact->GetWorldManifold(&manifold);
        touching++;
    }
    void EndContact(b2Contact*) override { touching--; }
    bool ReportFixture(b2Fixture* fixture) override {
        found += fixture->GetBody()->GetType() == b2_dynamicBody;
        return true;
    }
    float32 ReportFixture(b2Fixture*, const b2Vec2&, const b2Vec2&, float32) override {
        hit++;
        return 1;
    }
};

static b2Body* add_body(b2World& world, int n) {
    b2BodyDef definition;
    definition.type = b2_dynamicBody;
    definition.position.Set(n % 6 * 2.5f + n * 0.01f, 1.2f + n / 6 * 2.1f);
    b2Body* body = world.CreateBody(&definition);
    b2CircleShape circle;
    circle.m_radius = 0.9f;
    b2PolygonShape polygon;
    const b2Vec2 corners[] = {{-1, -1}, {1, -1}, {0, 0}, {1.1f, 0.4f}, {0, 1}, {-1.1f, 0.4f}};
    if (n % 2) polygon.Set(corners, 6);
    else polygon.SetAsBox(1, 1);
    if (n % 5 != 2) body->CreateFixture(&polygon, 1);
    else body->CreateFixture(&circle, 1);
    return body;
}

static void join(b2World& world, b2Body* ground, b2Body** bodies) {
    b2RevoluteJointDef hinge;
    hinge.Initialize(ground, bodies[17], bodies[17]->GetPosition());
    hinge.enableLimit = true;
    b2PrismaticJointDef slider;
    slider.Initialize(ground, bodies[16], bodies[16]->GetPosition(), b2Vec2(0, 1));
    b2GearJointDef gear;
    gear.bodyA = bodies[17];
    gear.bodyB = bodies[16];
    gear.joint1 = world.CreateJoint(&hinge);
    gear.joint2 = world.CreateJoint(&slider);
    b2Joint* geared = world.CreateJoint(&gear);
    b2DistanceJointDef rod;
    rod.Initialize(bodies[6], bodies[7], bodies[6]->GetPosition(), bodies[7]->GetPosition());
    world.CreateJoint(&rod);
    b2WeldJointDef weld;
    weld.Initialize(bodies[7], bodies[13], bodies[7]->GetPosition());
    world.CreateJoint(&weld);
    world.Step(1 / 30.f, 4, 2);
    world.DestroyJoint(geared);
}

int main() {
    const int count = 18;
    Observer observer;
    b2World* world = new b2World(b2Vec2(0, -10));
    world->SetContactListener(&observer);
    b2BodyDef fixed;
    b2Body* ground = world->CreateBody(&fixed);
    const b2Vec2 outline[] = {{-20, 3}, {-5, 0}, {4, 0}, {9, 0.1f}, {20, 0}, {30, 3}};
    b2ChainShape chain;
    chain.CreateChain(outline, 6);
    ground->CreateFixture(&chain, 0);
    b2CircleShape zone;
    zone.m_radius = 3;
    b2FixtureDef sensor;
    sensor.shape = &zone;
    sensor.isSensor = true;
    b2Fixture* sensing = ground->CreateFixture(&sensor);
    b2Body* bodies[count];
    for (int n = 0; n < count; n++) bodies[n] = add_body(*world, n);
    join(*world, ground, bodies);
    for (int step = 0; step < 24; step++) {
        world->Step(1 / 30.f, 4, 2);
        if (step % 8 == 7) {
            world->DestroyBody(bodies[step / 2]);
            bodies[step / 2] = add_body(*world, 18 + step / 8);
        }
        if (step == 9) {
            bodies[12]->SetTransform(b2Vec2(-8, 3), 0.3f);
            bodies[12]->SetBullet(true);
            bodies[12]->SetLinearVelocity(b2Vec2(50, 0));
        }
        if (step == 12 || step == 14) bodies[5]->SetActive(step == 14);
        if (step == 16) ground->DestroyFixture(sensing);
        if (step == 18) bodies[4]->SetType(b2_staticBody);
    }
    for (b2Body* body : bodies) assert(body->GetPosition().y > 0);
    world->QueryAABB(&observer, b2AABB{{-50, -5}, {50, 50}});
    world->RayCast(&observer, b2Vec2(-15, 1), b2Vec2(25, 1));
    assert(observer.found == count - 1 && observer.hit > 3 && observer.touching > 3);
    for (int n = 0; n < count; n += 2) world->DestroyBody(bodies[n]);
    assert(world->GetBodyCount() == count / 2 + 1);
    delete world;
}
