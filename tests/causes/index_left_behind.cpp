// Renaming changes the record, and not the index. A later lookup throws.
#include <map>
#include <string>
#include <vector>

struct Account { std::string name; int balance; };

struct Bank {
    std::vector<Account> accounts;
    std::map<std::string, size_t> by_name;

    void open(const std::string& name) {
        by_name[name] = accounts.size();
        accounts.push_back({name, 0});
    }

    void rename(size_t number, const std::string& name) {
        accounts[number].name = name; // MISTAKE
    }

    void credit(const std::string& name, int amount) { accounts[by_name.at(name)].balance += amount; }

    void pay_interest() {
        for (auto& account : accounts) credit(account.name, 1);
    }
};

int main() {
    Bank bank;
    for (int i = 0; i < 40; i++) bank.open("client" + std::to_string(i));
    bank.pay_interest();
    bank.rename(17, "somebody");
    bank.pay_interest();
}
