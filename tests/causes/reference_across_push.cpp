// A reference into a vector is used after the vector has grown.
#include <cstdio>
#include <string>
#include <vector>

struct Node { std::string name; int children = 0; };

class Tree {
    std::vector<Node> nodes;

public:
    void add(const std::string& name) { nodes.push_back({name}); }

    void add_child(size_t parent, const std::string& name) {
        Node& owner = nodes[parent];
        add(name);
        owner.children++; // MISTAKE
    }
};

int main() {
    Tree tree;
    for (int i = 0; i < 60; i++) tree.add("root");
    for (int i = 0; i < 10; i++) tree.add_child(i, "leaf");
}
