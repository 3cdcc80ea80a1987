import bhpop
from bhpop.components import gaussian_chi_eff, gaussian_mass, power_law_mass, power_law_rate

field = power_law_mass * gaussian_chi_eff * power_law_rate
cluster = (gaussian_mass * gaussian_chi_eff * power_law_rate).prefixed("cluster_")

model = bhpop.Model(
    "two-channels",
    bhpop.mixture(field=field, cluster=cluster),
    parameters={
        "fractions": "Dirichlet([9, 1])",
        "alpha": "Uniform(1, 7)",
        "beta": "Uniform(-2, 4)",
        "m_min": "Uniform(3, 6)",
        "m_max": 100,
        "mu_chi_eff": "Uniform(-0.2, 0.3)",
        "sigma_chi_eff": "Uniform(0.1, 0.3)",
        "kappa": "Normal(2.7, 1.5)",
        "cluster_mu_chi_eff": 0,
        "cluster_sigma_chi_eff": "Uniform(0.1, 0.5)",
        "cluster_kappa": "Normal(2.7, 1.5)",
    },
)
