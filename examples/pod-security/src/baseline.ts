import { faults, listing, type Container, type PodPolicy } from "./pod.js";

export const baselineCapabilities = [
  "AUDIT_WRITE",
  "CHOWN",
  "DAC_OVERRIDE",
  "FOWNER",
  "FSETID",
  "KILL",
  "MKNOD",
  "NET_BIND_SERVICE",
  "SETFCAP",
  "SETGID",
  "SETPCAP",
  "SETUID",
  "SYS_CHROOT",
];

const seLinuxTypes = ["container_t", "container_init_t", "container_kvm_t", "container_engine_t"];

const safeSysctls = [
  "kernel.shm_rmid_forced",
  "net.ipv4.ip_local_port_range",
  "net.ipv4.ip_local_reserved_ports",
  "net.ipv4.ip_unprivileged_port_start",
  "net.ipv4.ping_group_range",
  "net.ipv4.tcp_fin_timeout",
  "net.ipv4.tcp_keepalive_intvl",
  "net.ipv4.tcp_keepalive_probes",
  "net.ipv4.tcp_keepalive_time",
  "net.ipv4.tcp_rmem",
  "net.ipv4.tcp_syncookies",
  "net.ipv4.tcp_wmem",
];

const appArmorAnnotation = "container.apparmor.security.beta.kubernetes.io/";

function unconfined(profile: { type: string } | undefined): boolean {
  return profile !== undefined && profile.type !== "RuntimeDefault" && profile.type !== "Localhost";
}

function probesWithHost({ livenessProbe, readinessProbe, startupProbe, lifecycle }: Container): string[] {
  const { postStart, preStop } = lifecycle ?? {};
  return Object.entries({ livenessProbe, readinessProbe, startupProbe, postStart, preStop })
    .filter(([, action]) => action?.httpGet?.host || action?.tcpSocket?.host)
    .map(([name]) => name);
}

/** The baseline Pod Security Standard of Kubernetes 1.34: it prevents the known ways out of a container. */
export const baseline: PodPolicy[] = [
  {
    name: "host-process",
    check: ({ contexts }) =>
      faults(contexts, ({ context }) => context.windowsOptions?.hostProcess && "is a host process"),
    mend: "remove securityContext.windowsOptions.hostProcess",
  },
  {
    name: "host-namespaces",
    check: ({ spec }) =>
      (["hostNetwork", "hostPID", "hostIPC"] as const)
        .filter(field => spec[field])
        .map(field => `the pod sets ${field}`),
    mend: "remove spec.hostNetwork, spec.hostPID and spec.hostIPC",
  },
  {
    name: "privileged",
    check: ({ containers }) => faults(containers, ({ context }) => context.privileged && "is privileged"),
    mend: "remove securityContext.privileged",
  },
  {
    name: "capabilities",
    check: ({ containers }) =>
      faults(containers, ({ context }) =>
        listing("adds", context.capabilities?.add?.filter(name => !baselineCapabilities.includes(name)) ?? []),
      ),
    mend: "remove that from securityContext.capabilities.add",
  },
  {
    name: "host-path-volumes",
    check: ({ spec }) =>
      (spec.volumes ?? []).filter(({ hostPath }) => hostPath).map(({ name }) => `volume "${name}" is a hostPath`),
    mend: "use an emptyDir or a persistentVolumeClaim",
  },
  {
    name: "host-ports",
    check: ({ containers }) =>
      faults(containers, ({ container }) =>
        listing("uses host port", container.ports?.map(({ hostPort }) => hostPort).filter(Boolean) ?? []),
      ),
    mend: "remove hostPort and use a Service",
  },
  {
    name: "host-probes",
    check: ({ containers }) =>
      faults(containers, ({ container }) => listing("names a host in", probesWithHost(container))),
    mend: "remove host from httpGet and tcpSocket",
  },
  {
    name: "apparmor",
    check: ({ contexts, annotations }) => [
      ...faults(contexts, ({ context }) => unconfined(context.appArmorProfile) && "turns AppArmor off"),
      ...Object.entries(annotations)
        .filter(
          ([key, value]) => key.startsWith(appArmorAnnotation) && !/^(runtime\/default$|localhost\/|$)/.test(value),
        )
        .map(([key]) => `container "${key.slice(appArmorAnnotation.length)}" turns AppArmor off by annotation`),
    ],
    mend: "set securityContext.appArmorProfile.type to RuntimeDefault or Localhost, and remove any AppArmor annotation",
  },
  {
    name: "selinux",
    check: ({ contexts }) =>
      faults(contexts, ({ context }) => {
        const { type, user, role } = context.seLinuxOptions ?? {};
        const custom = [
          type && !seLinuxTypes.includes(type) && `type ${type}`,
          user && `user ${user}`,
          role && `role ${role}`,
        ];
        return listing("sets the SELinux", custom.filter(text => typeof text === "string" && text !== "") as string[]);
      }),
    mend: `in securityContext.seLinuxOptions, remove user and role, and keep type to one of ${seLinuxTypes.join(", ")}`,
  },
  {
    name: "proc-mount",
    check: ({ containers }) =>
      faults(containers, ({ context }) => (context.procMount ?? "Default") !== "Default" && "unmasks /proc"),
    mend: "remove securityContext.procMount",
  },
  {
    name: "seccomp",
    check: ({ contexts }) =>
      faults(contexts, ({ context }) => unconfined(context.seccompProfile) && "turns seccomp off"),
    mend: "set securityContext.seccompProfile.type to RuntimeDefault or Localhost",
  },
  {
    name: "sysctls",
    check: ({ spec }) =>
      (spec.securityContext?.sysctls ?? [])
        .filter(({ name }) => !safeSysctls.includes(name))
        .map(({ name }) => `the pod sets the unsafe sysctl ${name}`),
    mend: "remove it from spec.securityContext.sysctls",
  },
];
